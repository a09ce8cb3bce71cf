package doctor

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

type answer int

const (
	no answer = iota
	unknown
	yes
)

// applicability says whether a pattern or policy applies: yes, no or unknown. No and unknown may come with a cause.
type applicability struct {
	answer answer
	why    string
}

func cannotTell(format string, args ...any) applicability {
	return applicability{unknown, fmt.Sprintf(format, args...)}
}

func holds(met bool) applicability {
	if met {
		return applicability{answer: yes}
	}
	return applicability{}
}

func (v applicability) and(other applicability) applicability {
	if other.answer < v.answer {
		return other
	}
	return v
}

func (v applicability) or(other applicability) applicability {
	if other.answer > v.answer || other.answer == v.answer && v.why == "" {
		return other
	}
	return v
}

// matchPattern evaluates an EventBridge pattern's exact values, prefix, wildcard and $or.
func matchPattern(pattern string, event map[string]string) applicability {
	var fields map[string]any
	if json.Unmarshal([]byte(pattern), &fields) != nil || len(fields) == 0 {
		return applicability{no, "it has no event pattern"}
	}
	return matchFields("", fields, event)
}

func matchFields(prefix string, fields map[string]any, event map[string]string) applicability {
	all := applicability{answer: yes}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		nested, isNested := fields[key].(map[string]any)
		choices, _ := fields[key].([]any)
		switch {
		case isNested:
			all = all.and(matchFields(prefix+key+".", nested, event))
		case key == "$or":
			var some applicability
			for _, choice := range choices {
				if branch, isBranch := choice.(map[string]any); isBranch {
					some = some.or(matchFields(prefix, branch, event))
				}
			}
			all = all.and(some)
		default:
			all = all.and(matchField(prefix+key, choices, event))
		}
	}
	return all
}

func matchField(name string, choices []any, event map[string]string) applicability {
	value, known := event[name]
	if !known {
		return cannotTell("the field %s", name)
	}
	some := applicability{no, fmt.Sprintf("it leaves out %s %q", name, value)}
	for _, choice := range choices {
		operators, isOperator := choice.(map[string]any)
		if !isOperator {
			some = some.or(holds(choice == value))
		}
		for operator, operand := range operators {
			switch text, isText := operand.(string); {
			case operator == "prefix" && isText:
				some = some.or(holds(strings.HasPrefix(value, text)))
			case operator == "wildcard" && isText:
				some = some.or(holds(glob(text, value, eventWildcards)))
			default:
				some = some.or(cannotTell("the operator %s on %s", operator, name))
			}
		}
	}
	return some
}

// Each of these turns the wildcards of a quoted pattern into those of a regular expression.
var (
	eventWildcards  = strings.NewReplacer(`\\\\`, `\\`, `\\\*`, `\*`, `\*`, `.*`)
	policyWildcards = strings.NewReplacer(`\*`, `.*`, `\?`, `.`)
)

func glob(pattern, value string, wildcards *strings.Replacer) bool {
	matched, _ := regexp.MatchString("^"+wildcards.Replace(regexp.QuoteMeta(pattern))+"$", value)
	return matched
}
