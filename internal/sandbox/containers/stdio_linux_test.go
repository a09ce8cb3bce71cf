package containers

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// otherUser is not root, unless root is all there is.
func otherUser() *string {
	if onlyRootExists() {
		return nil
	}
	return aws.String("1000:1000")
}

func TestInputStaysOpenOnlyIfInteractive(t *testing.T) {
	f := start(t)
	c := shell("main", `test -t 0 || echo no terminal$TERM; test -p /dev/stdin && echo pipe
exec 3</dev/stdin; cat <&3 & reader=$!; test -p /dev/stdin || wait; sleep 0.2; kill $reader 2>/dev/null && echo waits || echo ended`)
	c.User = otherUser()
	f.wantLogs(f.run(of(c)), "no terminal", "ended")
	c.Interactive = aws.Bool(true)
	f.wantLogs(f.run(of(c)), "no terminal", "pipe", "waits")
}

func TestPseudoTerminal(t *testing.T) {
	f := start(t)
	c := shell("main", `tty; test -t 1 -a -t 2 && echo $TERM; echo controlling >/dev/tty; echo console >/dev/console; echo reopened >/dev/stderr
test -e /proc/1/fd/3 -o -e /proc/1/fd/4 && echo leaked; exec <&- >&- 2>&-; sleep 0.2; exit 7`)
	c.User, c.PseudoTerminal = otherUser(), aws.Bool(true)
	for _, interactive := range []bool{false, true} {
		c.Interactive = &interactive
		info := f.run(of(c))
		f.wantLogs(info, "/dev/pts/0\r", "xterm\r", "controlling\r", "console\r", "reopened\r")
		if code := aws.ToInt(info.Container("main").ExitCode); code != 7 {
			t.Errorf("a program that closed its terminal ended with %d", code)
		}
	}
}
