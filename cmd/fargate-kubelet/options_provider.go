package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fargate-kubelet/fargate-kubelet/cmd/fargate-kubelet/internal/providerfile"
)

// providerNodeName is the name that virtual-kubelet/aws-fargate gave its Node by default.
const providerNodeName = "virtual-kubelet"

// providerOptions take the command line of virtual-kubelet/aws-fargate.
type providerOptions struct {
	providerConfig, provider, operatingSystem string

	flags *pflag.FlagSet
	// origins says, for each flag that the file set, where its value is written.
	origins map[string]string
}

func (o *providerOptions) registerProvider(f *pflag.FlagSet) {
	o.flags = f
	f.StringVar(&o.providerConfig, "provider-config", "", "TOML `file` of virtual-kubelet/aws-fargate; flags and their variables win over it")
	f.StringVar(&o.provider, "provider", "aws", "for old command lines: only aws")
	f.StringVar(&o.operatingSystem, "os", "Linux", "for old command lines: only Linux")
	f.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "nodename" {
			return "node-name"
		}
		return pflag.NormalizedName(name)
	})
}

// applyProviderConfig sets, from the file, each flag that has no value yet.
func (o *providerOptions) applyProviderConfig() error {
	path := strings.TrimSpace(o.providerConfig)
	if path == "" {
		return nil
	}
	settings, err := providerfile.Read(path)
	if err != nil {
		return fmt.Errorf("--provider-config %s: %w", path, err)
	}
	o.origins = map[string]string{}
	for _, s := range settings {
		if o.flags.Changed(s.Flag) {
			continue
		}
		if o.flags.Set(s.Flag, s.Value) != nil {
			return fmt.Errorf("--provider-config %s: %s is %.80q, which is not a valid %s", path, s.Key, s.Value, o.flags.Lookup(s.Flag).Value.Type())
		}
		o.origins[s.Flag] = s.Key + " in " + path
	}
	if !o.flags.Changed("node-name") {
		return o.flags.Set("node-name", providerNodeName)
	}
	return nil
}

func (o *providerOptions) checkProvider() error {
	switch {
	case !strings.EqualFold(strings.TrimSpace(o.provider), "aws"):
		return fmt.Errorf("--provider %q is not this node's: give aws, or leave the flag out", o.provider)
	case !strings.EqualFold(strings.TrimSpace(o.operatingSystem), "linux"):
		return fmt.Errorf("--os %q is not supported: this node runs Linux tasks only", o.operatingSystem)
	}
	return nil
}

// withOrigin points to the file if an error is about a flag that the file set.
func (o *providerOptions) withOrigin(err error) error {
	flag, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "--"), " ")
	if origin, found := o.origins[flag]; found {
		return fmt.Errorf("%s: %w", origin, err)
	}
	return err
}

// flagError explains a wrong flag. The old provider had no subcommands, so its
// command line comes without "run".
func flagError(cmd *cobra.Command, err error) error {
	name, unknown := strings.CutPrefix(err.Error(), "unknown flag: --")
	if unknown && !cmd.HasParent() && runCommand().Flags().Lookup(name) != nil {
		return fmt.Errorf("--%s belongs to a command: put 'run' before the flags, as in '%s run --%[1]s ...'", name, cmd.Name())
	}
	return fmt.Errorf("%w: see '%s --help'", err, cmd.CommandPath())
}
