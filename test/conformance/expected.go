package main

import (
	_ "embed"
	"fmt"
	"strings"

	"sigs.k8s.io/yaml"
)

const expectedFile = "expected-failures.yaml"

//go:embed expected-failures.yaml
var expectedFailures []byte

// parseExpected returns the cause of each expected failure, by the spec's name.
func parseExpected(text []byte) (map[string]string, error) {
	var entries []struct {
		Cause string   `json:"cause"`
		Specs []string `json:"specs"`
	}
	if err := yaml.UnmarshalStrict(text, &entries); err != nil {
		return nil, fmt.Errorf("%s: %w", expectedFile, err)
	}
	causes := map[string]string{}
	for i, entry := range entries {
		if strings.TrimSpace(entry.Cause) == "" || len(entry.Specs) == 0 {
			return nil, fmt.Errorf("%s: entry %d needs both a cause and specs", expectedFile, i+1)
		}
		for _, name := range entry.Specs {
			if causes[name] != "" {
				return nil, fmt.Errorf("%s: %q is listed twice", expectedFile, name)
			}
			causes[name] = entry.Cause
		}
	}
	return causes, nil
}
