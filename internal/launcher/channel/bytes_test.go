package channel

import (
	"bytes"
	"reflect"
	"testing"
)

func TestArgumentsAndVariablesKeepEveryByte(t *testing.T) {
	for _, text := range []string{"A\xff\xfe\x80B", "\xc3", "\ufffd", "é\xed\xa0\x80", ""} {
		sent := Container{Name: "main", Argv: []string{"sh", text, "-c" + text}, Env: map[string]string{"KEY": text, "PLAIN": "é"}}
		var wire bytes.Buffer
		must(t, Write(&wire, ToAgent{Pod: &Pod{Containers: []Container{sent}}}))
		var got ToAgent
		must(t, Read(&wire, MaxToAgent, &got))
		if !reflect.DeepEqual(got.Pod.Containers[0], sent) {
			t.Errorf("sent %#v, got %#v", sent, got.Pod.Containers[0])
		}
	}
}
