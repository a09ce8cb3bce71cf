package doctor

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
)

const eventsPrincipal = "events.amazonaws.com"

// oneOrMany is IAM's list, which may be written as its only element.
type oneOrMany[T any] []T

func (l *oneOrMany[T]) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]T)(l))
}

type statement struct {
	Effect                               string
	Principal                            json.RawMessage
	Action, Resource                     oneOrMany[string]
	NotPrincipal, NotAction, NotResource any
	Condition                            map[string]map[string]oneOrMany[any]
}

// allowsSend says whether a queue's policy lets an EventBridge rule send to it.
func allowsSend(policy, queueARN, ruleARN string) applicability {
	if policy == "" {
		return applicability{no, "it has no policy"}
	}
	var document struct{ Statement oneOrMany[statement] }
	if json.Unmarshal([]byte(policy), &document) != nil {
		return cannotTell("an unexpected form")
	}
	allowed, denied := applicability{no, "no statement allows it"}, applicability{}
	for _, s := range document.Statement {
		if applies := s.applies(queueARN, ruleARN); s.Effect == "Allow" {
			allowed = allowed.or(applies)
		} else {
			denied = denied.or(applies)
		}
	}
	switch denied.answer {
	case yes:
		return applicability{no, "a Deny statement covers it"}
	case unknown:
		return allowed.and(denied)
	default:
		return allowed
	}
}

func (s statement) applies(queueARN, ruleARN string) applicability {
	if s.NotPrincipal != nil || s.NotAction != nil || s.NotResource != nil {
		return cannotTell("NotPrincipal, NotAction or NotResource")
	}
	sends := slices.ContainsFunc(s.Action, func(a string) bool { return glob(strings.ToLower(a), "sqs:sendmessage", policyWildcards) })
	here := len(s.Resource) == 0 || slices.ContainsFunc(s.Resource, func(r string) bool { return glob(r, queueARN, policyWildcards) })
	all := holds(sends && here && s.coversEventBridge())

	source, _ := arn.Parse(ruleARN)
	request := map[string]string{
		"aws:sourcearn": ruleARN, "aws:sourceaccount": source.AccountID, "aws:securetransport": "true",
		"aws:principalisawsservice": "true", "aws:principalservicename": eventsPrincipal,
	}
	for _, operator := range slices.Sorted(maps.Keys(s.Condition)) {
		for key, values := range s.Condition[operator] {
			value, known := request[strings.ToLower(key)]
			if !known {
				all = all.and(cannotTell("a condition on %s", key))
				continue
			}
			all = all.and(meets(operator, values, value))
		}
	}
	return all
}

func (s statement) coversEventBridge() bool {
	var named struct{ AWS, Service oneOrMany[string] }
	if json.Unmarshal(s.Principal, &named) != nil {
		return string(s.Principal) == `"*"`
	}
	return slices.Contains(named.AWS, "*") || slices.Contains(named.Service, eventsPrincipal)
}

func meets(operator string, wanted []any, value string) applicability {
	equal := slices.ContainsFunc(wanted, func(w any) bool { return fmt.Sprint(w) == value })
	like := slices.ContainsFunc(wanted, func(w any) bool { return glob(fmt.Sprint(w), value, policyWildcards) })
	switch strings.TrimSuffix(operator, "IfExists") {
	case "StringEquals", "Bool":
		return holds(equal)
	case "StringNotEquals":
		return holds(!equal)
	case "StringLike", "ArnLike", "ArnEquals":
		return holds(like)
	case "StringNotLike", "ArnNotLike", "ArnNotEquals":
		return holds(!like)
	default:
		return cannotTell("the condition %s", operator)
	}
}
