package crashloop

import "slices"

// Policy says after which exits a container runs again. The zero value is never.
type Policy struct {
	// OnSuccess and OnFailure are both set under Always.
	OnSuccess bool `json:"onSuccess,omitempty"`
	OnFailure bool `json:"onFailure,omitempty"`
	// Rules add exits to those.
	Rules []Rule `json:"rules,omitempty"`
}

// Rule matches the listed exit codes, or with NotIn all others.
type Rule struct {
	Codes []int32 `json:"codes"`
	NotIn bool    `json:"notIn,omitempty"`
}

// Always reports whether every exit is followed by another run.
func (p Policy) Always() bool { return p.OnSuccess && p.OnFailure }

// Restarts reports whether a container runs again after this exit. A run that was
// stopped for failing a probe or a hook has failed, whatever its code.
func (p Policy) Restarts(code int32, failedProbeOrHook bool) bool {
	if slices.ContainsFunc(p.Rules, func(r Rule) bool { return slices.Contains(r.Codes, code) != r.NotIn }) {
		return true
	}
	if code != 0 || failedProbeOrHook {
		return p.OnFailure
	}
	return p.OnSuccess
}
