package events

import (
	"bytes"
	"encoding/json"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// An exit code, version or time that cannot be read fails its message. Taken
// as absent, it could make a container that ran look as if it never had.

// integer is a whole number, quoted or not.
type integer struct {
	value int32
	set   bool
}

func (n *integer) UnmarshalJSON(data []byte) error {
	text, absent := scalar(data)
	if absent {
		return nil
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || value != math.Trunc(value) || value < math.MinInt32 || value > math.MaxInt32 {
		return unreadable[integer]()
	}
	*n = integer{int32(value), true}
	return nil
}

// timestamp is an ISO 8601 time, in UTC unless it says otherwise, or epoch
// seconds as the ECS API writes them.
type timestamp struct{ value time.Time }

var timeLayouts = []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05"}

// maxEpochSeconds is the end of the year 9999, past which Kubernetes cannot write a time.
const maxEpochSeconds = 253402300799

func (t *timestamp) UnmarshalJSON(data []byte) error {
	text, absent := scalar(data)
	if absent {
		return nil
	}
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range timeLayouts {
		if parsed, err := time.Parse(layout, text); err == nil {
			t.value = parsed.UTC()
			return nil
		}
	}
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds >= 0 && seconds <= maxEpochSeconds {
		t.value = time.UnixMilli(int64(math.Round(seconds * 1000))).UTC()
		return nil
	}
	return unreadable[timestamp]()
}

// optionalText is a string. A value of any other type reads as empty.
type optionalText string

func (t *optionalText) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*t = optionalText(unquote(data))
	}
	return nil
}

// unquote returns the text of a JSON string, and any other value as it is written.
// Few strings have escapes, and the rest are not worth a second decoder.
func unquote(data []byte) string {
	if data[0] != '"' {
		return string(data)
	}
	if bytes.IndexByte(data, '\\') < 0 && utf8.Valid(data) {
		return string(data[1 : len(data)-1])
	}
	var text string
	_ = json.Unmarshal(data, &text) // the whole message was found valid before
	return text
}

// scalar strips quotes and spaces. ECS has been seen to write null as "null".
func scalar(data []byte) (text string, absent bool) {
	text = strings.Trim(unquote(data), `" `)
	return text, text == "" || text == "null"
}

// unreadable uses the one error type to which encoding/json adds the field's name.
func unreadable[T any]() error {
	return &json.UnmarshalTypeError{Type: reflect.TypeFor[T]()}
}
