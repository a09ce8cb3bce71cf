package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/cmd/fargate-kubelet/internal/explain/manifest"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
)

func explainCommand() *cobra.Command {
	var (
		files    []string
		output   string
		plain    bool
		launcher = taskdef.Launcher{NodeKey: "NODE_KEY"}
		opts     taskdef.Options
	)
	cmd := &cobra.Command{
		Use:   "explain -f FILE",
		Short: "Show the task that a manifest would get, with no AWS or cluster",
		Long: fmt.Sprintf("Prints the size and task definition of each pod or workload in a YAML or JSON file, and each field\n"+
			"that differs or cannot be honoured. Exits with 1 if something cannot run.\n"+
			"A file may hold %d MiB, nested %d deep.", manifest.MaxBytes>>20, manifest.MaxDepth),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			output, opts.Arch = strings.ToLower(output), strings.ToLower(opts.Arch)
			switch {
			case len(files) != 1:
				return errors.New("give one manifest with -f FILE, or -f - for standard input")
			case !slices.Contains([]string{"text", "json", "yaml"}, output):
				return fmt.Errorf("--output is %q: use text, json or yaml", output)
			case opts.Arch != "amd64" && opts.Arch != "arm64":
				return fmt.Errorf("--arch is %q: use amd64 or arm64", opts.Arch)
			case launcher.Port < 1 || launcher.Port > 65535:
				return fmt.Errorf("--launcher-port is %d: use 1 to 65535", launcher.Port)
			case !plain && launcher.Image != "":
				opts.Launcher = &launcher
			}
			return untilCancelled(cmd.Context(), func() error { return explain(files[0], cmd.InOrStdin(), cmd.OutOrStdout(), output, opts) })
		},
	}
	f := cmd.Flags()
	f.StringArrayVarP(&files, "filename", "f", nil, "manifest to read, or - for standard input (required)")
	f.StringVarP(&output, "output", "o", "text", "text, json or yaml")
	f.BoolVar(&plain, "plain", false, "explain for a node without --launcher-image")
	f.StringVar(&opts.Arch, "arch", "amd64", "CPU architecture of the node's tasks: amd64 or arm64")
	f.StringVar(&launcher.Image, "launcher-image", "LAUNCHER_IMAGE", "the node's launcher image")
	f.Int32Var(&launcher.Port, "launcher-port", channel.DefaultPort, "the node's launcher port")
	f.StringSliceVar(&opts.AllowedTaskRoles, "allowed-task-roles", nil, "the task roles that the node allows")
	f.StringSliceVar(&opts.AllowedSecurityGroups, "allowed-security-groups", nil, "the security groups that the node allows")
	return cmd
}

// explain bounds its own work, but not the waits for its input and for the reader of its output.
func explain(name string, stdin io.Reader, stdout io.Writer, format string, opts taskdef.Options) error {
	text, err := readManifest(name, stdin)
	if err != nil {
		return err
	}
	var report explainReport
	var out bytes.Buffer
	err = explainBounds.run(func() error {
		file, err := manifest.Read(bytes.NewReader(text))
		if err != nil {
			return err
		}
		report = explainFile(file, opts)
		return report.write(&out, format)
	})
	if err != nil {
		if name == "-" {
			name = "standard input"
		}
		return fmt.Errorf("%s: %.2000s", name, err.Error())
	}
	if _, err := out.WriteTo(stdout); err != nil {
		return err
	}
	return report.failure()
}

// readManifest reads one byte more than a manifest may have, so that it is refused and not cut.
func readManifest(name string, input io.Reader) ([]byte, error) {
	if name != "-" {
		opened, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer func() { _ = opened.Close() }()
		input = opened
	}
	return io.ReadAll(io.LimitReader(input, manifest.MaxBytes+1))
}

func (r explainReport) failure() error {
	if len(r.Workloads) == 0 {
		return errors.New("the manifest has no pod or workload of a kind that explain reads; check kind and apiVersion")
	}
	if failed := len(slices.DeleteFunc(slices.Clone(r.Workloads), func(e explanation) bool { return e.CanRun })); failed > 0 {
		return fmt.Errorf("%d of %d cannot run", failed, len(r.Workloads))
	}
	return nil
}

func (r explainReport) write(out *bytes.Buffer, format string) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	switch format {
	case "json":
		return encoder.Encode(r)
	case "yaml":
		return r.writeYAML(out)
	}
	return r.writeText(out, encoder)
}

// writeYAML encodes one workload at a time, since the encoder takes a hundred times the memory of its output.
func (r explainReport) writeYAML(out *bytes.Buffer) error {
	workloads := r.Workloads
	r.Workloads = []explanation{}
	text, err := yaml.Marshal(r)
	if len(workloads) > 0 {
		// Keys are sorted, so this one is the last.
		text = append(bytes.TrimSuffix(text, []byte(" []\n")), '\n')
	}
	out.Write(text)
	for i := 0; i < len(workloads) && err == nil; i++ {
		text, err = yaml.Marshal(workloads[i : i+1])
		out.Write(text)
	}
	return err
}

func (r explainReport) writeText(out *bytes.Buffer, definitions *json.Encoder) error {
	lines := func(label string, texts ...string) {
		for _, text := range texts {
			// A manifest's names must not drive the terminal.
			out.WriteString(label + strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ") + "\n")
		}
	}
	for _, e := range r.Workloads {
		verdict := "cannot run"
		if e.CanRun {
			verdict = "runs " + e.Mode
		}
		lines("", fmt.Sprintf("%s %s/%s: %s", e.Kind, e.Namespace, e.Name, verdict))
		if s := e.Size; s != nil {
			lines("  Size: ", fmt.Sprintf("%g vCPU, %d MiB of memory, %d GiB of storage", s.VCPU, s.MemoryMiB, s.StorageGiB))
		}
		lines("  Security group: ", e.SecurityGroups...)
		lines("  Refused: ", e.Refused...)
		lines("  Different: ", e.Different...)
		lines("  Assumed: ", e.Assumed...)
		if e.TaskDefinition != nil {
			out.WriteString("  Task definition:\n")
			if err := definitions.Encode(e.TaskDefinition); err != nil {
				return err
			}
		}
		out.WriteString("\n")
	}
	lines("Skipped, as it makes no pod that explain can read: ", r.Skipped...)
	lines("Note: ", r.Notes...)
	return nil
}
