// This file joins cmd/fargate-kubelet, here and in every release, and makes it list its variables
// and metrics. It needs only rootCommand, and metrics.New with its Registry.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"github.com/spf13/pflag"

	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
)

func init() {
	listVariables()
	listMetrics()
	os.Exit(0)
}

// listVariables gives one variable at a time to each command whose help speaks of variables.
// With one setting alone, a command stops at its check of the settings.
func listVariables() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for _, command := range rootCommand().Commands() {
		if !strings.Contains(command.Long, "variable") {
			continue
		}
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			variable := "FARGATE_KUBELET_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
			os.Clearenv()
			_ = os.Setenv(variable, "1")
			root := rootCommand()
			root.SetArgs([]string{command.Name()})
			root.SetOut(io.Discard)
			ran, err := root.ExecuteContextC(ended)
			if ran.Flags().Changed(flag.Name) || strings.HasPrefix(fmt.Sprint(err), variable+" ") {
				fmt.Println("variable", variable, "of", command.Name(), "as", flag.Value.Type())
			}
		})
	}
}

func listMetrics() {
	set := metrics.New()
	for _, field := range reflect.ValueOf(set).Elem().Fields() {
		addSeries(field)
	}
	families, err := set.Registry.Gather()
	if err != nil {
		panic(err)
	}
	for _, family := range families {
		if !strings.HasPrefix(family.GetName(), "fargate_kubelet_") {
			continue
		}
		fmt.Println("metric", family.GetName(), strings.ToLower(family.GetType().String()))
		for _, label := range family.GetMetric()[0].GetLabel() {
			fmt.Println("metric", family.GetName(), "label", label.GetName())
		}
	}
}

// addSeries gives a vector a series, without which it is not gathered.
func addSeries(field reflect.Value) {
	if !field.CanInterface() {
		return
	}
	get := field.MethodByName("GetMetricWithLabelValues")
	for values := []reflect.Value{}; get.IsValid() && !get.Call(values)[1].IsNil(); {
		values = append(values, reflect.ValueOf("any"))
	}
}
