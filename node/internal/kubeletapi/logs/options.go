package logs

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"time"
)

const unlimited = math.MaxInt64

type options struct {
	follow, previous, timestamps bool
	// tail and limitBytes are unlimited unless given.
	tail, limitBytes int64
	since            time.Time
}

func parseOptions(query url.Values, now time.Time) (options, error) {
	opts := options{tail: unlimited, limitBytes: unlimited}
	var seconds int64
	err := cmp.Or(
		parseNumber(query, "tailLines", &opts.tail, 0),
		parseNumber(query, "limitBytes", &opts.limitBytes, 1),
		parseNumber(query, "sinceSeconds", &seconds, 1),
		parseValue(query, "sinceTime", &opts.since, func(text string) (time.Time, error) { return time.Parse(time.RFC3339, text) }),
		parseValue(query, "follow", &opts.follow, strconv.ParseBool),
		parseValue(query, "previous", &opts.previous, strconv.ParseBool),
		parseValue(query, "timestamps", &opts.timestamps, strconv.ParseBool),
	)
	switch stream := query.Get("stream"); {
	case err != nil:
		return opts, err
	case seconds > 0 && query.Get("sinceTime") != "":
		return opts, errors.New(`both "sinceSeconds" and "sinceTime" are set`)
	case stream != "" && stream != "All":
		return opts, fmt.Errorf("stream is %q: give All, since stdout and stderr are not kept apart", stream)
	case seconds > 0 && seconds < now.Unix():
		opts.since = now.Add(-time.Duration(seconds) * time.Second)
	}
	return opts, nil
}

// parseValue leaves value as it is if the parameter is absent or empty.
func parseValue[T any](query url.Values, name string, value *T, parse func(string) (T, error)) (err error) {
	if text := query.Get(name); text != "" {
		if *value, err = parse(text); err != nil {
			return fmt.Errorf("could not parse %q: %w", name, err)
		}
	}
	return nil
}

func parseNumber(query url.Values, name string, value *int64, least int64) error {
	err := parseValue(query, name, value, func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) })
	if err == nil && query.Get(name) != "" && *value < least {
		return fmt.Errorf("%q is %d", name, *value)
	}
	return err
}
