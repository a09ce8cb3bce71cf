package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// planVariable gives the program's second run the path of the plan that the first has made.
const planVariable = "FARGATE_CONFORMANCE_PLAN"

// plan is what a run needs from outside the sandbox's network.
type plan struct {
	// Binary holds the specs.
	Binary      string
	All, Chosen []spec
	// Images maps an image's name to its OCI layout.
	Images map[string]string
}

func newPlan(ctx context.Context) (p plan, err error) {
	wanted, err := regexp.Compile(*focus)
	if err != nil {
		return p, fmt.Errorf("-focus: %w", err)
	}
	unwanted, err := regexp.Compile(*skip)
	if err != nil {
		return p, fmt.Errorf("-skip: %w", err)
	}
	if p.Binary, err = buildSpecs(ctx); err != nil {
		return p, err
	}
	if p.All, err = listSpecs(ctx, p.Binary); err != nil {
		return p, err
	}
	p.Chosen = slices.DeleteFunc(slices.Clone(p.All), func(s spec) bool {
		return !wanted.MatchString(s.Name) || *skip != "" && unwanted.MatchString(s.Name)
	})
	if len(p.Chosen) == 0 {
		return p, errors.New("-focus and -skip leave no spec: -list alone prints their names")
	}
	if !*list {
		p.Images, err = buildImages(ctx, specsDir)
	}
	return p, err
}

func (p plan) handOn() error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	path := filepath.Join(*dir, "plan.json")
	return errors.Join(os.WriteFile(path, text, 0o600), os.Setenv(planVariable, path))
}

func handedPlan() (p plan, err error) {
	text, err := os.ReadFile(os.Getenv(planVariable))
	if err != nil {
		return p, err
	}
	err = json.Unmarshal(text, &p)
	return p, err
}
