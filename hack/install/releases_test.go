package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestAMissingReleaseNamesItsCauseAndFix(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	t.Setenv("GIT_CONFIG_GLOBAL", "/dev/null")
	git := func(dir string, args ...string) string {
		t.Helper()
		out, err := output(t.Context(), dir, "git", append([]string{"-c", "user.name=a", "-c", "user.email=a@example.com"}, args...)...)
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	full, shallow := t.TempDir(), t.TempDir()
	git(full, "init")
	git(full, "commit", "--allow-empty", "-m", "released")
	commit := git(full, "rev-parse", "HEAD")
	git(full, "commit", "--allow-empty", "-m", "later")
	git(shallow, "clone", "--depth=1", "file://"+full, ".")

	for _, c := range []struct{ dir, commit, want string }{
		{shallow, commit, "this clone is shallow, and its history lacks release " + commit[:7] + ": run git fetch --unshallow"},
		{full, strings.Repeat("1", 40), "lacks release 1111111: fetch it"},
		{t.TempDir(), commit, "needs git and a clone with full history"},
	} {
		if _, err := buildRelease(t.Context(), c.dir, c.commit); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	git(shallow, "fetch", "--unshallow")
	if err := findCommit(t.Context(), shallow, commit); err != nil {
		t.Errorf("after the fix: %v", err)
	}
}
