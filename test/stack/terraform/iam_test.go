//go:build stack

package terraform_test

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// Permissions that no call is named after, with the call that needs each.
var implied = map[string]string{
	// The definition names the execution role and the pod's role.
	"iam:PassRole": "ecs:RunTask",
	// Tasks are launched with tags.
	"ecs:TagResource": "ecs:RunTask",
	// The login reads an image's manifest and configuration over the registry protocol.
	"ecr:BatchGetImage":          "ecr:GetAuthorizationToken",
	"ecr:GetDownloadUrlForLayer": "ecr:GetAuthorizationToken",
}

// Calls that IAM knows by another name, or for which it asks no permission.
var actionOfCall = map[string]string{
	"sqs:DeleteMessageBatch":           "sqs:DeleteMessage",
	"sqs:ChangeMessageVisibilityBatch": "sqs:ChangeMessageVisibility",
	"sts:GetCallerIdentity":            "",
}

var iamPrefixOfPackage = map[string]string{"eventbridge": "events", "cloudwatchlogs": "logs"}

type policy struct {
	Statement []struct{ Action, Resource []string }
}

func checkPolicyMatchesCalls(t *testing.T, node stack) {
	var p policy
	must(t, json.Unmarshal([]byte(node.Policy), &p))
	granted := map[string][]string{}
	for _, statement := range p.Statement {
		for _, action := range statement.Action {
			granted[action] = append(granted[action], statement.Resource...)
		}
	}

	needed := map[string]string{}
	for call, where := range sdkCalls(t) {
		action, renamed := actionOfCall[call]
		if !renamed {
			action = call
		}
		if action != "" {
			needed[action] = where
		}
	}
	for action, call := range implied {
		if where, made := needed[call]; made {
			needed[action] = where
		}
	}

	for action, where := range needed {
		if granted[action] == nil {
			t.Errorf("%s needs %s, which terraform/node_policy.tf does not grant", where, action)
		}
	}
	for action := range granted {
		if needed[action] == "" {
			t.Errorf("terraform/node_policy.tf grants %s, which nothing calls", action)
		}
	}

	definition := definitionARN(taskdef.FamilyPrefix(task.StartedBy(node.Values.NodeName, kubeClusterID)) + "0123")
	for _, action := range []string{"ecs:RegisterTaskDefinition", "ecs:RunTask", "ecs:DeleteTaskDefinitions"} {
		patterns := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(granted[action], " ")), `\*`, ".*")
		if !regexp.MustCompile("^(" + strings.ReplaceAll(patterns, " ", "|") + ")$").MatchString(definition) {
			t.Errorf("%s on %v does not cover %s", action, granted[action], definition)
		}
	}
}

// sdkCalls returns each AWS operation that our code in fargate-kubelet uses, and a place where.
func sdkCalls(t *testing.T) map[string]string {
	type listed struct {
		ImportPath, Dir, Export string
		GoFiles                 []string
		Module                  struct{ Main bool }
	}
	var stderr bytes.Buffer
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-export", "-json=ImportPath,Dir,Export,GoFiles,Module", "./cmd/fargate-kubelet")
	list.Dir, list.Stderr = repository, &stderr
	out, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	exports := map[string]string{}
	var ours []listed
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var pkg listed
		must(t, decoder.Decode(&pkg))
		exports[pkg.ImportPath] = pkg.Export
		if pkg.Module.Main {
			ours = append(ours, pkg)
		}
	}

	positions := token.NewFileSet()
	checker := types.Config{Importer: importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}
	calls := map[string]string{}
	for _, pkg := range ours {
		var files []*ast.File
		for _, name := range pkg.GoFiles {
			file, err := parser.ParseFile(positions, filepath.Join(pkg.Dir, name), nil, 0)
			must(t, err)
			files = append(files, file)
		}
		info := types.Info{Uses: map[*ast.Ident]types.Object{}}
		_, err := checker.Check(pkg.ImportPath, positions, files, &info)
		must(t, err)
		for use, object := range info.Uses {
			if call := operationOf(object); call != "" {
				calls[call] = positions.Position(use.Pos()).String()
			}
		}
	}
	return calls
}

var sdkInput = regexp.MustCompile(`^\*github\.com/aws/aws-sdk-go-v2/service/(\w+)\.(\w+)Input$`)

// operationOf goes by a function's input, and so also finds calls through
// method values, interfaces, paginators and waiters.
func operationOf(object types.Object) string {
	function, ok := object.(*types.Func)
	if !ok {
		return ""
	}
	for parameter := range function.Signature().Params().Variables() {
		match := sdkInput.FindStringSubmatch(parameter.Type().String())
		if match == nil {
			continue
		}
		service, operation := match[1], match[2]
		// Our own functions pass inputs around without making the call.
		if function.Name() != operation && !strings.HasPrefix(function.Pkg().Path(), "github.com/aws/") {
			continue
		}
		if prefix, differs := iamPrefixOfPackage[service]; differs {
			service = prefix
		}
		return service + ":" + operation
	}
	return ""
}
