package taskdef

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// FamilyPrefix begins the family of every definition that one node registers.
func FamilyPrefix(startedBy string) string {
	return "fk-" + digest([]byte(startedBy), 4) + "-"
}

func digest(content []byte, length int) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:length])
}

// canonical encodes an SDK value without its unset fields. So its length is
// close to that on the wire, and a new field in the SDK renames no family.
func canonical(v any) ([]byte, error) {
	raw, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	var tree any
	if err := json.Unmarshal(raw, &tree); err != nil {
		return nil, err
	}
	dropUnset(tree)
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(tree); err != nil {
		return nil, err
	}
	return bytes.TrimSpace(out.Bytes()), nil
}

func dropUnset(tree any) {
	switch node := tree.(type) {
	case []any:
		for _, child := range node {
			dropUnset(child)
		}
	case map[string]any:
		for key, child := range node {
			// An empty variable is sent, and takes room.
			if child == nil || child == false || child == 0.0 || (child == "" && key != "Value") {
				delete(node, key)
			}
			dropUnset(child)
		}
	}
}
