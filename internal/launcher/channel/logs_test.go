package channel

import (
	"encoding/json"
	"testing"
	"time"
)

// Tasks outlive upgrades, so these bytes must stay readable.
func TestTheFormOfALog(t *testing.T) {
	records := AppendLogRecord(nil, time.Unix(0, 0x0102030405060708), []byte("hi\n"))
	if want := "\x01\x02\x03\x04\x05\x06\x07\x08\x00\x03hi\n"; string(records) != want {
		t.Errorf("a record is %q, want %q", records, want)
	}
	got, err := json.Marshal([]any{LogRequest{"main", 1}, LogFetch{NewestLogBlock}, LogPage{true, 2, 3, []byte("x"), LogEnded}, LogContinued, LogBroken})
	must(t, err)
	const want = `[{"container":"main","restarts":1},{"block":-1},{"fetched":true,"block":2,"offset":3,"records":"eA==","state":"ended"},"continued","broken"]`
	if string(got) != want {
		t.Errorf("the messages are %s, want %s", got, want)
	}
	for cut := range records {
		for _, text := range LogRecords(records[:cut]) {
			t.Errorf("a record cut at %d gave %q", cut, text)
		}
	}
}
