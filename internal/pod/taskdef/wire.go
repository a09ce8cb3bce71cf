package taskdef

import (
	"reflect"
	"strings"
)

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
