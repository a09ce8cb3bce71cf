package channel

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"unicode/utf8"
)

// escaped is the most bytes that JSON spends on one byte of a text.
const escaped = 6

// WireSize is an upper bound on the bytes of a message that carries only this volume.
// It encodes nothing, so that a volume can be refused before it costs memory.
func (v Volume) WireSize() int {
	// These cover keys, numbers and the stamp.
	const perFile, perVolume = 96, 512
	size := perVolume + escaped*len(v.Name)
	for _, file := range v.Files {
		size += perFile + escaped*len(file.Path) + base64.StdEncoding.EncodedLen(len(file.Data))
	}
	for _, dir := range v.Dirs {
		size += escaped * (len(dir) + 1)
	}
	return size
}

// WireSize is a close upper bound on the bytes of a message that carries only this pod.
// It does not encode the environments and arguments, which alone can outgrow the pod's spec.
func (p Pod) WireSize() int {
	const perText, perContainer, perPod = len(`"",`), 16, 32
	size := perPod
	for _, secret := range p.Secrets {
		size += perText + base64.StdEncoding.EncodedLen(len(secret))
	}
	p.Secrets, p.Containers = nil, slices.Clone(p.Containers)
	for i := range p.Containers {
		c := &p.Containers[i]
		for _, word := range c.Argv {
			size += perText + textSize(word) + rawSize("1000000", word)
		}
		for name, value := range c.Env {
			size += 2*perText + textSize(name) + textSize(value) + rawSize(name, value)
		}
		c.Argv, c.Env, size = nil, nil, size+perContainer
	}
	// A Pod has nothing that cannot be encoded.
	rest, _ := json.Marshal(p)
	return size + len(rest)
}

// rawSize is what MarshalJSON adds for a text that is not UTF-8.
func rawSize(key, text string) int {
	if utf8.ValidString(text) {
		return 0
	}
	return len(`"rawArgv":{"":""},`) + textSize(key) + base64.StdEncoding.EncodedLen(len(text))
}

func textSize(text string) (size int) {
	for _, r := range text {
		switch {
		case r == '"', r == '\\', r == '\n', r == '\r', r == '\t':
			size += 2
		case r < ' ', r == '<', r == '>', r == '&', r == '\u2028', r == '\u2029', r == utf8.RuneError:
			size += escaped
		default:
			size += utf8.RuneLen(r)
		}
	}
	return size
}
