// Package providerfile reads the TOML file of virtual-kubelet/aws-fargate as values for this node's flags.
package providerfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fargate-kubelet/fargate-kubelet/internal/quantity"
)

// The old provider's own example, comments and all, is 2 KiB.
const maxFileBytes = 64 << 10

// defaultNodeName is what the old provider called its Node unless --nodename was given.
const defaultNodeName = "virtual-kubelet"

// providerKey is a key of the old provider's file.
type providerKey struct {
	name string
	// flag is empty for a key that has no effect.
	flag string
	// fallback is the old provider's default, where this node's differs.
	fallback string
	// read turns a TOML value into the flag's text.
	read func(any) (string, error)
}

var providerKeys = []providerKey{
	{"Region", "region", "", readText},
	{"ClusterName", "cluster", "default", readText},
	{"Subnets", "subnets", "", readList},
	{"SecurityGroups", "security-groups", "", readList},
	{"AssignPublicIPv4Address", "assign-public-ip", "", readSwitch},
	{"ExecutionRoleArn", "execution-role-arn", "", readText},
	{"CloudWatchLogGroupName", "log-group", "", readText},
	{"PlatformVersion", "platform-version", "", readText},
	{"OperatingSystem", "os", "", readText},
	{"CPU", "cpu", "20", readQuantity("250m")},
	{"Memory", "memory", "40Gi", readQuantity("512Mi")},
	{"Pods", "max-pods", "20", readCount},
	{"Storage", "", "", readQuantity("0")},
}

// Apply sets, from the file, each flag that has no value yet, and returns the key that each came from.
// What the file leaves out takes the old provider's default, so that the file means what it did.
func Apply(path string, flags *pflag.FlagSet) (keyOfFlag map[string]string, err error) {
	values, err := readValues(path)
	if err != nil {
		return nil, err
	}
	keyOfFlag = map[string]string{}
	for _, key := range providerKeys {
		value := cmp.Or(values[key.name], key.fallback)
		if key.flag == "" || value == "" || flags.Changed(key.flag) {
			continue
		}
		if flags.Set(key.flag, value) != nil {
			return nil, fmt.Errorf("%s is %.80q, which is not a valid %s", key.name, value, flags.Lookup(key.flag).Value.Type())
		}
		keyOfFlag[key.flag] = key.name
	}
	if !flags.Changed("node-name") {
		err = flags.Set("node-name", defaultNodeName)
	}
	return keyOfFlag, err
}

// readValues returns the file's values as flags take them, by the keys' proper names.
func readValues(path string) (map[string]string, error) {
	text, err := readTextFile(path)
	if err != nil {
		return nil, err
	}
	var document map[string]any
	if err := toml.Unmarshal([]byte(text), &document); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			return nil, fmt.Errorf(`line %d is not valid TOML (%w): write Key = "text", with straight quotes`, line, err)
		}
		return nil, fmt.Errorf("not valid TOML: %w", err)
	}
	if len(document) == 0 {
		return nil, errors.New("the file has no keys")
	}
	values := map[string]string{}
	var unknown []string
	for _, written := range slices.Sorted(maps.Keys(document)) {
		i := slices.IndexFunc(providerKeys, func(key providerKey) bool { return foldKey(key.name) == foldKey(written) })
		if i < 0 {
			unknown = append(unknown, describeUnknown(written, document[written]))
			continue
		}
		key := providerKeys[i]
		if _, twice := values[key.name]; twice {
			return nil, fmt.Errorf("%s is set twice, once as %q: remove one", key.name, written)
		}
		if values[key.name], err = key.read(document[written]); err != nil {
			return nil, fmt.Errorf("%s is %.80q: %w", key.name, fmt.Sprint(document[written]), err)
		}
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf("%s: the keys are %s", strings.Join(unknown[:min(len(unknown), 10)], "; "), keyNames())
	}
	return values, nil
}

// readTextFile reads UTF-8, or UTF-16 with a byte order mark, with any line ending.
func readTextFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(raw) > maxFileBytes {
		return "", fmt.Errorf("the file is larger than %d KiB: check that it is the provider's TOML file", maxFileBytes>>10)
	}
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(raw))
	// No valid value holds a no-break space, which comes with text pasted from a page.
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(text), err
}

func foldKey(name string) string {
	return strings.NewReplacer("_", "", "-", "", " ", "").Replace(strings.ToLower(name))
}

func describeUnknown(written string, value any) string {
	if _, table := value.(map[string]any); table {
		return fmt.Sprintf("unknown table %.80q (keys go at the top level)", written)
	}
	return fmt.Sprintf("unknown key %.80q", written)
}

func keyNames() string {
	var names []string
	for _, key := range providerKeys {
		names = append(names, key.name)
	}
	return strings.Join(names, ", ")
}

func readText(value any) (string, error) {
	text, ok := value.(string)
	switch {
	case !ok:
		return "", errors.New("give text in double quotes")
	case strings.ContainsRune(text, utf8.RuneError):
		return "", errors.New("save the file as UTF-8")
	}
	return strings.TrimSpace(text), nil
}

func readList(value any) (string, error) {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	var ids []string
	for _, item := range items {
		id, err := readText(item)
		if err != nil {
			return "", errors.New(`give a list of IDs, as in ["ID", "ID"]`)
		}
		ids = append(ids, id)
	}
	return strings.Join(ids, ","), nil
}

func readSwitch(value any) (string, error) {
	on, err := strconv.ParseBool(strings.TrimSpace(fmt.Sprint(value)))
	if err != nil {
		return "", errors.New("give true or false")
	}
	return strconv.FormatBool(on), nil
}

func quantityOf(value any) (resource.Quantity, error) {
	return quantity.Parse(strings.ReplaceAll(fmt.Sprint(value), " ", ""))
}

// readQuantity keeps the old provider's minimum, which catches a forgotten unit.
func readQuantity(least string) func(any) (string, error) {
	return func(value any) (string, error) {
		amount, err := quantityOf(value)
		if err != nil || amount.Cmp(resource.MustParse(least)) < 0 {
			return "", fmt.Errorf("give a Kubernetes quantity of at least %q", least)
		}
		return amount.String(), nil
	}
}

func readCount(value any) (string, error) {
	amount, err := quantityOf(value)
	if err != nil || amount.Sign() <= 0 || amount.CmpInt64(amount.Value()) != 0 {
		return "", errors.New("give a whole number, at least 1")
	}
	return strconv.FormatInt(amount.Value(), 10), nil
}
