package localaws

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
)

const (
	maxDefinitionBytes = 64 << 10
	maxContainers      = 10
	gib                = 1024
)

var (
	namePattern        = regexp.MustCompile(`^[\w-]{1,255}$`)
	tagPattern         = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+\-@]*$`)
	sysctlPattern      = regexp.MustCompile(`^(net\..+|fs\.mqueue\..+|kernel\.(msgmax|msgmnb|msgmni|sem|shmall|shmmax|shmmni|shm_rmid_forced))$`)
	tmpfsOptionPattern = regexp.MustCompile(`^(defaults|ro|rw|a?sync|dirsync|remount|(no)?(suid|dev|exec|mand|atime|diratime|relatime|strictatime)|` +
		`r?(bind|unbindable|private|shared|slave)|(mode|uid|gid|nr_inodes|nr_blocks|mpol)=[^,]+)$`)
)

// A check is a rule's message and whether it was broken.
type check struct {
	broken  bool
	message string
}

func firstBroken(checks ...check) string {
	for _, c := range checks {
		if c.broken {
			return c.message
		}
	}
	return ""
}

func unsupported(field string, set bool) check {
	return check{set, "Fargate compatible task definitions do not support " + field + "."}
}

func outside(field string, value *int32, low, high int32) check {
	return check{value != nil && (*value < low || *value > high), fmt.Sprintf("%s must be between %d and %d.", field, low, high)}
}

// checkDefinition applies Fargate's rules to every definition, since nothing else can run here.
func checkDefinition(in *ecs.RegisterTaskDefinitionInput, size int) *apiError {
	containers := in.ContainerDefinitions
	cpu, memory := parseSize(aws.ToString(in.Cpu), aws.ToString(in.Memory))
	problem := cmp.Or(firstBroken(
		check{!namePattern.MatchString(aws.ToString(in.Family)), "Family must be up to 255 letters, numbers, hyphens and underscores."},
		check{size > maxDefinitionBytes, fmt.Sprintf("Actual length: '%d'. Max allowed length is '%d' bytes.", size, maxDefinitionBytes)},
		check{len(containers) == 0, "Container list cannot be empty."},
		check{len(containers) > maxContainers, "Too many containers: a task definition can have at most 10."},
		check{in.NetworkMode != types.NetworkModeAwsvpc, "Fargate only supports network mode 'awsvpc'."},
		check{in.Cpu == nil, "Fargate requires that 'cpu' be defined at the task level."},
		check{in.Memory == nil, "Fargate requires that 'memory' be defined at the task level."},
		check{!validSize(cpu, memory), noSuchSize(cpu, memory)},
		check{!slices.ContainsFunc(containers, isEssential), "Task definition must have at least one essential container."},
		unsupported("ipcMode", in.IpcMode != ""),
		unsupported("this pidMode", in.PidMode != "" && in.PidMode != types.PidModeTask),
		unsupported("placementConstraints", len(in.PlacementConstraints) > 0),
		checkStorage(in.EphemeralStorage),
	), volumesProblem(in.Volumes), sharingProblem(containers, cpu))
	for _, container := range containers {
		if p := cmp.Or(containerProblem(in, container, memory), forbiddenField(container), tmpfsProblem(container), logProblem(in, container), dependencyProblem(containers, container)); p != "" {
			problem = cmp.Or(problem, fmt.Sprintf("Container '%s': %s", aws.ToString(container.Name), p))
		}
	}
	if problem == "" && hasCycle(containers) {
		problem = "Container dependencies must not form a cycle."
	}
	if problem != "" {
		return clientError("%s", problem)
	}
	return checkTags(in.Tags)
}

// parseSize returns CPU units and MiB from those numbers, or from texts such as "1 vCPU" and "2 GB".
func parseSize(cpu, memory string) (int, int) {
	parse := func(text, unit string) int {
		number, scaled := strings.CutSuffix(strings.ToLower(text), unit)
		n, _ := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if scaled {
			n *= 1024
		}
		return int(n)
	}
	return parse(cpu, "vcpu"), parse(memory, "gb")
}

func validSize(cpu, memory int) bool {
	steps := func(low, high, step int) bool {
		return memory >= low*gib && memory <= high*gib && memory%(step*gib) == 0
	}
	switch cpu {
	case 256:
		return memory == 512 || steps(1, 2, 1)
	case 512:
		return steps(1, 4, 1)
	case 1024:
		return steps(2, 8, 1)
	case 2048:
		return steps(4, 16, 1)
	case 4096:
		return steps(8, 30, 1)
	case 8192:
		return steps(16, 60, 4)
	case 16384:
		return steps(32, 120, 8)
	case 32768:
		return steps(60, 120, 60) || memory == 244*gib
	}
	return false
}

func noSuchSize(cpu, memory int) string {
	return fmt.Sprintf("No Fargate configuration exists for given values: %d CPU, %d memory.", cpu, memory)
}

func checkStorage(storage *types.EphemeralStorage) check {
	if storage == nil {
		return check{}
	}
	return outside("EphemeralStorage size", &storage.SizeInGiB, 21, 200)
}

func checkTags(tags []types.Tag) *apiError {
	seen := map[string]bool{}
	for _, tag := range tags {
		key, value := aws.ToString(tag.Key), aws.ToString(tag.Value)
		if problem := firstBroken(
			check{len(tags) > 50, "A resource can have at most 50 tags."},
			check{key == "" || utf8.RuneCountInString(key) > 128, "Tag keys must have between 1 and 128 characters."},
			check{utf8.RuneCountInString(value) > 256, "Tag values can have at most 256 characters."},
			check{!tagPattern.MatchString(key + value), "Some tags contain invalid characters. Valid characters: UTF-8 letters, spaces, numbers and _ . / = + - : @."},
			check{strings.HasPrefix(strings.ToLower(key), "aws:"), "Tag keys cannot start with the reserved prefix 'aws:'."},
			check{seen[key], "Multiple tags contain the same key."},
		); problem != "" {
			return invalidParameter("%s", problem)
		}
		seen[key] = true
	}
	return nil
}

func isEssential(c types.ContainerDefinition) bool { return valueOr(c.Essential, true) }

func findContainer(containers []types.ContainerDefinition, name string) *types.ContainerDefinition {
	for i := range containers {
		if aws.ToString(containers[i].Name) == name {
			return &containers[i]
		}
	}
	return nil
}

func volumesProblem(volumes []types.Volume) string {
	seen := map[string]bool{}
	for _, volume := range volumes {
		name, efs := aws.ToString(volume.Name), valueOr(volume.EfsVolumeConfiguration, types.EFSVolumeConfiguration{})
		auth := valueOr(efs.AuthorizationConfig, types.EFSAuthorizationConfig{})
		if problem := firstBroken(
			check{!namePattern.MatchString(name), "Volume names must be up to 255 letters, numbers, hyphens and underscores."},
			check{seen[name], "Duplicate volume name '" + name + "'."},
			unsupported("dockerVolumeConfiguration", volume.DockerVolumeConfiguration != nil),
			unsupported("sourcePath", volume.Host != nil && volume.Host.SourcePath != nil),
			check{auth.AccessPointId != nil && valueOr(efs.RootDirectory, "/") != "/", "When using an EFS access point, the root directory must be '/' or omitted."},
			check{(auth.AccessPointId != nil || auth.Iam == "ENABLED") && efs.TransitEncryption != "ENABLED", "EFS access points and IAM authorization require TransitEncryption."},
		); problem != "" {
			return problem
		}
		seen[name] = true
	}
	return ""
}

// sharingProblem checks what containers have to share out: names, ports and CPU.
func sharingProblem(containers []types.ContainerDefinition, cpu int) string {
	names, ports := map[string]bool{}, map[string]bool{}
	for _, container := range containers {
		name := aws.ToString(container.Name)
		if names[name] {
			return "Duplicate container name '" + name + "'."
		}
		names[name] = true
		if cpu -= int(container.Cpu); cpu < 0 {
			return "The sum of the containers' 'cpu' values must not exceed the task's."
		}
		for _, mapping := range container.PortMappings {
			if mapping.ContainerPortRange != nil {
				continue
			}
			number, host := aws.ToInt32(mapping.ContainerPort), aws.ToInt32(mapping.HostPort)
			port := fmt.Sprintf("%s host port '%d'", strings.ToUpper(cmp.Or(string(mapping.Protocol), "tcp")), number)
			if problem := firstBroken(
				outside("containerPort", &number, 1, 65535),
				check{!slices.Contains([]types.TransportProtocol{"", "tcp", "udp"}, mapping.Protocol), "A port's protocol must be tcp or udp."},
				check{host != 0 && host != number, "When networkMode=awsvpc, the host ports and container ports in port mappings must match."},
				check{ports[port], port + " is mapped multiple times in task."},
			); problem != "" {
				return problem
			}
			ports[port] = true
		}
	}
	return ""
}

func containerProblem(in *ecs.RegisterTaskDefinitionInput, c types.ContainerDefinition, taskMemory int) string {
	health, restart := valueOr(c.HealthCheck, types.HealthCheck{}), valueOr(c.RestartPolicy, types.ContainerRestartPolicy{})
	unknownVolume := func(mount types.MountPoint) bool {
		return !slices.ContainsFunc(in.Volumes, func(v types.Volume) bool { return aws.ToString(v.Name) == aws.ToString(mount.SourceVolume) })
	}
	return firstBroken(
		check{!namePattern.MatchString(aws.ToString(c.Name)), "Container.name must be up to 255 letters, numbers, hyphens and underscores."},
		check{aws.ToString(c.Image) == "", "Container.image should not be null or empty."},
		outside("memory", c.Memory, 6, int32(taskMemory)),
		outside("memoryReservation", c.MemoryReservation, 0, valueOr(c.Memory, int32(taskMemory))),
		outside("stopTimeout", c.StopTimeout, 2, 120),
		outside("startTimeout", c.StartTimeout, 2, 120),
		check{slices.ContainsFunc(c.MountPoints, unknownVolume), "Unknown volume in mountPoints."},
		check{slices.ContainsFunc(c.Environment, func(v types.KeyValuePair) bool { return aws.ToString(v.Name) == "" }), "Environment variable name cannot be null or blank."},
		check{len(c.EnvironmentFiles) > 10, "A container can have at most 10 environment files."},
		check{(len(c.Secrets) > 0 || c.RepositoryCredentials != nil) && aws.ToString(in.ExecutionRoleArn) == "", "When you are specifying container secrets, you must also specify a value for 'executionRoleArn'."},
		check{c.HealthCheck != nil && (len(health.Command) < 2 || health.Command[0] != "CMD" && health.Command[0] != "CMD-SHELL"), "A health check command must start with CMD or CMD-SHELL."},
		outside("Health check interval", health.Interval, 5, 300),
		outside("Health check timeout", health.Timeout, 2, 60),
		outside("Health check retries", health.Retries, 1, 10),
		outside("Health check startPeriod", health.StartPeriod, 0, 300),
		outside("restartAttemptPeriod", restart.RestartAttemptPeriod, 60, 1800),
		check{len(restart.IgnoredExitCodes) > 50, "A restart policy can ignore at most 50 exit codes."},
	)
}

func forbiddenField(c types.ContainerDefinition) string {
	linux := valueOr(c.LinuxParameters, types.LinuxParameters{})
	added := valueOr(linux.Capabilities, types.KernelCapabilities{}).Add
	return firstBroken(
		unsupported("privileged", aws.ToBool(c.Privileged)),
		unsupported("dnsServers", len(c.DnsServers) > 0),
		unsupported("dnsSearchDomains", len(c.DnsSearchDomains) > 0),
		unsupported("extraHosts", len(c.ExtraHosts) > 0),
		unsupported("disableNetworking", aws.ToBool(c.DisableNetworking)),
		unsupported("dockerSecurityOptions", len(c.DockerSecurityOptions) > 0),
		unsupported("GPU resourceRequirements", len(c.ResourceRequirements) > 0),
		unsupported("links", len(c.Links) > 0),
		unsupported("hostname", c.Hostname != nil),
		unsupported("maxSwap", linux.MaxSwap != nil),
		unsupported("swappiness", linux.Swappiness != nil),
		unsupported("devices", len(linux.Devices) > 0),
		unsupported("sharedMemorySize", linux.SharedMemorySize != nil),
		unsupported("adding capabilities other than SYS_PTRACE", slices.ContainsFunc(added, func(name string) bool { return name != "SYS_PTRACE" })),
		unsupported("these systemControls", slices.ContainsFunc(c.SystemControls, func(s types.SystemControl) bool {
			return !sysctlPattern.MatchString(aws.ToString(s.Namespace))
		})),
	)
}

func tmpfsProblem(c types.ContainerDefinition) string {
	for _, tmpfs := range valueOr(c.LinuxParameters, types.LinuxParameters{}).Tmpfs {
		unknown := func(option string) bool { return !tmpfsOptionPattern.MatchString(option) }
		if problem := firstBroken(
			check{!strings.HasPrefix(aws.ToString(tmpfs.ContainerPath), "/"), "A tmpfs containerPath must be an absolute path."},
			check{tmpfs.Size <= 0, "The container has an invalid tmpfs size value specified. It must be a non-zero, non-negative integer."},
			check{slices.ContainsFunc(tmpfs.MountOptions, unknown), "The container has an invalid tmpfs mount option specified."},
		); problem != "" {
			return problem
		}
	}
	return ""
}

func logProblem(in *ecs.RegisterTaskDefinitionInput, c types.ContainerDefinition) string {
	logs := c.LogConfiguration
	if logs == nil || logs.LogDriver == types.LogDriverSplunk || logs.LogDriver == types.LogDriverAwsfirelens {
		return ""
	}
	return firstBroken(
		unsupported("log driver "+string(logs.LogDriver), logs.LogDriver != types.LogDriverAwslogs),
		check{aws.ToString(in.ExecutionRoleArn) == "", "Fargate requires task definition to have execution role ARN to support log driver awslogs."},
		check{logs.Options["awslogs-group"] == "" || logs.Options["awslogs-region"] == "", "Log driver awslogs requires options: awslogs-region, awslogs-group."},
		check{logs.Options["awslogs-stream-prefix"] == "", "Fargate requires log configuration options to include awslogs-stream-prefix to support log driver awslogs."},
	)
}

func dependencyProblem(containers []types.ContainerDefinition, c types.ContainerDefinition) string {
	for _, dependency := range c.DependsOn {
		name, condition := aws.ToString(dependency.ContainerName), dependency.Condition
		target := findContainer(containers, name)
		if target == nil {
			return "Cannot depend on container '" + name + "' because it does not exist."
		}
		needsExit := condition == types.ContainerConditionComplete || condition == types.ContainerConditionSuccess
		if problem := firstBroken(
			check{!slices.Contains(condition.Values(), condition), "Unknown dependency condition '" + string(condition) + "'."},
			check{needsExit && isEssential(*target), "A dependency container with SUCCESS or COMPLETE condition cannot be an essential container."},
			check{condition == types.ContainerConditionHealthy && target.HealthCheck == nil, "A dependency container with HEALTHY condition must have health check configured."},
		); problem != "" {
			return problem
		}
	}
	return ""
}

func hasCycle(containers []types.ContainerDefinition) bool {
	ordered := map[string]bool{}
	for range containers {
		for _, c := range containers {
			if !slices.ContainsFunc(c.DependsOn, func(d types.ContainerDependency) bool { return !ordered[aws.ToString(d.ContainerName)] }) {
				ordered[aws.ToString(c.Name)] = true
			}
		}
	}
	return len(ordered) < len(containers)
}
