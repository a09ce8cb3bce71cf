package podstate

import (
	"strings"
	"testing"
	"time"
)

// Pods outlive upgrades: every later release must read this text.
const goldenBody = `{"v":1,"uid":"u","seq":7,"attempt":3,"open":true,"since":"2026-01-02T03:04:05.678Z","task":"arn","taskVersion":4,` +
	`"ended":true,"images":"a","initImages":"b","failures":2,"crashes":1,"failedAt":"2026-01-02T03:04:06.678Z",` +
	`"nextTry":"2026-01-02T03:04:07.678Z","reason":"R","message":"M","avoidSubnet":"subnet-a","spotUnavailable":true,"final":"Failed"`

func summed(body string) string { return body + checksumSuffix(body) }

func TestStoredFormat(t *testing.T) {
	since := Time(time.Date(2026, 1, 2, 4, 4, 5, 678_999_999, time.FixedZone("", 3600)))
	for text, state := range map[string]State{
		`{"v":1,"uid":"u","seq":1,"sum":"823b164b"}`:                           {UID: "u", Seq: 1},
		summed(`{"v":1,"uid":"u","seq":2,"attempt":1,"task":"arn","seal":"s"`): {UID: "u", Seq: 2, Attempt: 1, Task: "arn", Seal: "s"},
		goldenBody + `,"sum":"fd6d08a1"}`: {
			UID: "u", Seq: 7, Attempt: 3, Open: true, Since: since, Task: "arn", TaskVersion: 4, Ended: true, Images: "a", InitImages: "b",
			Failures: 2, Crashes: 1, FailedAt: since.Add(time.Second), NextTry: since.Add(2 * time.Second), Reason: "R", Message: "M",
			AvoidSubnet: "subnet-a", SpotUnavailable: true, Final: "Failed",
		},
	} {
		if got := state.Encode(); got != text {
			t.Errorf("Encode = %s\nwant %s", got, text)
		}
		if got, err := Parse(text, "u"); err != nil || got != state {
			t.Errorf("Parse(%s) = %+v, %v", text, got, err)
		}
	}
}

func TestParse(t *testing.T) {
	const least = `{"v":1,"uid":"u","seq":1`
	for _, c := range []struct{ name, text, wantErr string }{
		{"surrounding space", " " + summed(least) + "\r\n", ""},
		{"a later release's field", summed(least + `,"new":[1]`), ""},
		{"a message that quotes a checksum", State{UID: "u", Seq: 1, Message: summed(least)}.Encode(), ""},
		{"the longest message, all escaped", State{UID: "u", Seq: 1, Message: strings.Repeat("<", 2048)}.Encode(), ""},
		{"empty", "", "checksum"},
		{"edited", strings.Replace(summed(least), `"seq":1`, `"seq":2`, 1), "checksum"},
		{"copied", summed(`{"v":1,"uid":"other","seq":1`), "another pod"},
		{"later format", summed(`{"v":2,"uid":"u","seq":1`), "format 2"},
		{"wrong type", summed(least + `,"attempt":"1"`), "not valid"},
		{"never written", summed(`{"v":1,"uid":"u"`), "count out of range"},
		{"no room for a next write", summed(`{"v":1,"uid":"u","seq":9223372036854775807`), "count out of range"},
		{"negative", summed(least + `,"failures":-1`), "count out of range"},
		{"attempt too large", summed(least + `,"attempt":2147483647`), "count out of range"},
		{"year 10000", summed(least + `,"nextTry":"9999-12-31T23:59:59-01:00"`), "time out of range"},
		{"final but running", summed(least + `,"final":"Running"`), "not a terminal"},
		{"too large", strings.Repeat(" ", 16385), "larger than 16384"},
	} {
		_, err := Parse(c.text, "u")
		if (err == nil) != (c.wantErr == "") || (err != nil && !strings.Contains(err.Error(), c.wantErr)) {
			t.Errorf("%s: error %v, want %q", c.name, err, c.wantErr)
		}
	}
}

// FuzzParse also seals its input, since a mutation would seldom pass the checksum.
func FuzzParse(f *testing.F) {
	f.Add(goldenBody)
	f.Add(summed(goldenBody))
	f.Add(`{"v":1,"uid":"u","seq":1,"since":"0000-01-01T00:00:00.0001+01:00","message":"\ud800"`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, text := range []string{body, summed(body)} {
			state, err := Parse(text, "u")
			if err != nil {
				if state != (State{}) {
					t.Fatalf("an error came with the state %+v", state)
				}
				continue
			}
			if encoded := state.Encode(); len(encoded) <= maxSize {
				if again, err := Parse(encoded, "u"); err != nil || again != state {
					t.Fatalf("%+v reads back as %+v, %v", state, again, err)
				}
			}
		}
	})
}
