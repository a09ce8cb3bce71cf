package taskdef

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	maxOverrideBytes   = 8192
	maxDefinitionBytes = 64 << 10
	// A spec that is plainly larger than this is refused without being finished or encoded.
	maxEncodedBytes = 4 * maxDefinitionBytes
)

// FamilyPrefix begins the family of every definition that one node registers.
func FamilyPrefix(startedBy string) string {
	return "fk-" + digest([]byte(startedBy), 4) + "-"
}

// finish checks ECS's limits and names the definition.
func (s *Spec) finish(startedBy string, wrapped bool) *task.Problem {
	if s.farTooLarge() {
		return definitionTooLarge(fmt.Sprint("more than ", maxEncodedBytes), wrapped)
	}
	if overrides := canonical(s.Overrides); len(overrides) > maxOverrideBytes {
		return refuse("spec.containers[*].env, command and args: values that use the pod's name, UID, labels or annotations come to %d characters, "+
			"and ECS allows 8,192 in a task's overrides; shorten them, or let a shell read $NAME instead of writing $(NAME) in a long argument.", len(overrides))
	}
	content := canonical(s.Definition)
	if len(content) > maxDefinitionBytes {
		return definitionTooLarge(strconv.Itoa(len(content)), wrapped)
	}
	s.Definition.Family = new(FamilyPrefix(startedBy) + digest(content, 16))
	return nil
}

func definitionTooLarge(bytes string, wrapped bool) *task.Problem {
	if wrapped {
		return refuse("spec.volumes, spec.containers[*].volumeMounts and ports: the task definition comes to %s bytes, and ECS allows 64 KiB; use fewer.", bytes)
	}
	return refuse("spec.containers[*].env, envFrom, command and args: the task definition comes to %s bytes, and ECS allows 64 KiB; "+
		"shorten them, or set enableServiceLinks to false if the namespace has many Services.", bytes)
}

// farTooLarge reports whether a cheap underestimate of the encoded spec already exceeds maxEncodedBytes.
func (s *Spec) farTooLarge() bool {
	const perObject, perWord = 12, 3
	bytes := perObject * len(s.Definition.Volumes)
	add := func(env []ecstypes.KeyValuePair, words []string) {
		for _, pair := range env {
			bytes += perObject + len(*pair.Name) + len(*pair.Value)
		}
		for _, word := range words {
			bytes += perWord + len(word)
		}
	}
	for _, c := range s.Definition.ContainerDefinitions {
		bytes += perObject * (len(c.MountPoints) + len(c.PortMappings) + len(c.SystemControls))
		if c.LinuxParameters != nil {
			bytes += perObject * len(c.LinuxParameters.Tmpfs)
		}
		add(c.Environment, c.EntryPoint)
		add(nil, c.Command)
	}
	for _, c := range s.Overrides.ContainerOverrides {
		add(c.Environment, c.Command)
	}
	return bytes > maxEncodedBytes
}

func digest(content []byte, length int) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:length])
}

// canonical encodes an SDK value without its unset fields. So its length is
// close to that on the wire, and a new field in the SDK renames no family.
func canonical(v any) []byte {
	// None of the steps can fail: the values hold only texts, integers and booleans.
	raw, _ := json.Marshal(v)
	var tree any
	_ = json.Unmarshal(raw, &tree)
	dropUnset(tree)
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(tree)
	return bytes.TrimSpace(out.Bytes())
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

// WireDefinition returns the definition as a JSON tree in ECS's own spelling.
func (s *Spec) WireDefinition() any { return wire(reflect.ValueOf(s.Definition)) }

// wire keeps a pointer to a zero value: "essential" is true unless it is written.
func wire(v reflect.Value) any {
	switch v.Kind() {
	case reflect.Pointer:
		return wire(v.Elem())
	case reflect.Slice:
		list := make([]any, v.Len())
		for i := range list {
			list[i] = wire(v.Index(i))
		}
		return list
	case reflect.Struct:
		object := map[string]any{}
		for field, value := range v.Fields() {
			if field.IsExported() && !value.IsZero() {
				object[strings.ToLower(field.Name[:1])+field.Name[1:]] = wire(value)
			}
		}
		return object
	default:
		return v.Interface()
	}
}
