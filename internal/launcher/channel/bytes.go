package channel

import (
	"encoding/json"
	"unicode/utf8"
)

// JSON alters a string that is not UTF-8, and a Secret may put such bytes in a variable or an argument.
// So a Container's encoding repeats those in base64. A launcher of revision 0 reads only the altered ones.
type (
	containerFields Container
	containerOnWire struct {
		containerFields
		RawArgv map[int][]byte    `json:"rawArgv,omitempty"`
		RawEnv  map[string][]byte `json:"rawEnv,omitempty"`
	}
)

// MarshalJSON keeps every byte of Argv and Env.
func (c Container) MarshalJSON() ([]byte, error) {
	wire := containerOnWire{containerFields(c), map[int][]byte{}, map[string][]byte{}}
	for i, word := range c.Argv {
		if !utf8.ValidString(word) {
			wire.RawArgv[i] = []byte(word)
		}
	}
	for name, value := range c.Env {
		if !utf8.ValidString(value) {
			wire.RawEnv[name] = []byte(value)
		}
	}
	return json.Marshal(wire)
}

// UnmarshalJSON reads what MarshalJSON writes.
func (c *Container) UnmarshalJSON(data []byte) error {
	var wire containerOnWire
	if err := json.Unmarshal(data, &wire); err != nil {
		return err
	}
	*c = Container(wire.containerFields)
	for i := range c.Argv {
		if raw, found := wire.RawArgv[i]; found {
			c.Argv[i] = string(raw)
		}
	}
	for name := range c.Env {
		if raw, found := wire.RawEnv[name]; found {
			c.Env[name] = string(raw)
		}
	}
	return nil
}
