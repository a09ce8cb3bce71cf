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

// verdict is a truth value of three, with the cause of any but yes.
type verdict struct {
	answer answer
	why    string
}

func cannotTell(format string, args ...any) verdict {
	return verdict{unknown, fmt.Sprintf(format, args...)}
}

func holds(met bool) verdict {
	if met {
		return verdict{answer: yes}
	}
	return verdict{}
}

func (v verdict) and(other verdict) verdict {
	if other.answer < v.answer {
		return other
	}
	return v
}

func (v verdict) or(other verdict) verdict {
	if other.answer > v.answer || other.answer == v.answer && v.why == "" {
		return other
	}
	return v
}

// matchPattern evaluates an EventBridge pattern's exact values, prefix, wildcard and $or.
func matchPattern(pattern string, event map[string]string) verdict {
	var fields map[string]any
	if json.Unmarshal([]byte(pattern), &fields) != nil || len(fields) == 0 {
		return verdict{no, "it has no event pattern"}
	}
	return matchFields("", fields, event)
}

func matchFields(prefix string, fields map[string]any, event map[string]string) verdict {
	all := verdict{answer: yes}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		nested, isNested := fields[key].(map[string]any)
		choices, _ := fields[key].([]any)
		switch {
		case isNested:
			all = all.and(matchFields(prefix+key+".", nested, event))
		case key == "$or":
			var some verdict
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

func matchField(name string, choices []any, event map[string]string) verdict {
	value, known := event[name]
	if !known {
		return cannotTell("the field %s", name)
	}
	some := verdict{no, fmt.Sprintf("it leaves out %s %q", name, value)}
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

// Each turns the wildcards of a quoted pattern into those of a regular expression.
var (
	eventWildcards  = strings.NewReplacer(`\\\\`, `\\`, `\\\*`, `\*`, `\*`, `.*`)
	policyWildcards = strings.NewReplacer(`\*`, `.*`, `\?`, `.`)
)

func glob(pattern, value string, wildcards *strings.Replacer) bool {
	matched, _ := regexp.MatchString("^"+wildcards.Replace(regexp.QuoteMeta(pattern))+"$", value)
	return matched
}
