package shim

import (
	"strings"
	"syscall"
	"testing"
)

func TestParseSignal(t *testing.T) {
	for text, want := range map[string]syscall.Signal{"": 0, "SIGQUIT": 3, " quit": 3, "15": 15, "SIGRTMIN+3": 37, "SIGRTMAX-1": 63, "RTMIN": 34} {
		if got, err := parseSignal(text); got != want || err != nil {
			t.Errorf("%q gave %d and %v, want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"SIG", "0", "65", "SIGRTMAX+1", "stop it"} {
		if _, err := parseSignal(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestHomeFollowsTheUserUnlessItWasChosen(t *testing.T) {
	for _, test := range []struct {
		inherited string
		pod       map[string]string
		want      string
	}{{"HOME=/root", nil, "/home/web"}, {"HOME=/image", nil, "/image"}, {"HOME=/image", map[string]string{"HOME": "/pod"}, "/pod"}} {
		c := &children{imageEnv: imageEnvironment([]string{test.inherited}, "/root", "/home/web")}
		c.useEnvironment(test.pod)
		if got := c.env["HOME"]; got != test.want {
			t.Errorf("%+v gave %s", test, got)
		}
	}
}

func TestDescribeHidesValuesInOnePass(t *testing.T) {
	for _, test := range []struct {
		env           map[string]string
		command, want string
	}{
		{map[string]string{"URL": "db://host/x", "HOST": "host", "N": "1"}, "/1/db://host/x/host", `"/1/$(URL)/$(HOST)"`},
		{map[string]string{"A": "/bin/s", "B": "secret"}, "/bin/secret", `"$(A)$(B)"`},
		{map[string]string{"LONG": "value", "B": "$(LO", "C": "LONG"}, "value", `"$(LONG)"`},
		{map[string]string{"A": "secret"}, strings.Repeat("x", 252) + "secret", `"` + strings.Repeat("x", 252) + `$(A)"`},
	} {
		if got := describe(test.command, test.env); got != test.want {
			t.Errorf("%q gave %s, want %s", test.command, got, test.want)
		}
	}
}
