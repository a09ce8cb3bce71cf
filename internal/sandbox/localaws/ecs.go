package localaws

import (
	"cmp"
	"encoding/base64"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxPage = 100

func (c *Cloud) ecsService() *service {
	return &service{name: ECS, contentType: "application/x-amz-json-1.1", operations: map[string]operation{
		"DescribeClusters":           locked(c, c.describeClusters),
		"RegisterTaskDefinition":     decoding(c.registerTaskDefinition),
		"DescribeTaskDefinition":     locked(c, c.describeTaskDefinition),
		"ListTaskDefinitions":        locked(c, c.listTaskDefinitions),
		"ListTaskDefinitionFamilies": locked(c, c.listTaskDefinitionFamilies),
		"DeregisterTaskDefinition":   locked(c, c.deregisterTaskDefinition),
		"DeleteTaskDefinitions":      locked(c, c.deleteTaskDefinitions),
		"RunTask":                    decoding(c.runTask),
		"StopTask":                   locked(c, c.stopTask),
		"DescribeTasks":              locked(c, c.describeTasks),
		"ListTasks":                  locked(c, c.listTasks),
	}}
}

func locked[Input any](c *Cloud, handle func(*Input) (any, *apiError)) operation {
	return decoding(func(_ *call, input *Input) (any, *apiError) {
		c.mu.Lock()
		defer c.mu.Unlock()
		return handle(input)
	})
}

func checkCluster(name string) *apiError {
	if name != Cluster && name != ClusterARN {
		return badRequest("ClusterNotFoundException", "Cluster not found.")
	}
	return nil
}

func missing(kind, name string) object {
	if !strings.HasPrefix(name, "arn:") {
		name = ecsARNPrefix + kind + "/" + name
	}
	return object{"arn": name, "reason": "MISSING"}
}

func (c *Cloud) describeClusters(in *struct{ Clusters []string }) (any, *apiError) {
	if len(in.Clusters) == 0 {
		in.Clusters = []string{"default"}
	}
	counts := map[string]int{}
	for _, t := range c.tasks {
		counts[t.LastStatus]++
	}
	clusters, failures := []object{}, []object{}
	for _, name := range in.Clusters {
		if checkCluster(name) != nil {
			failures = append(failures, missing("cluster", name))
			continue
		}
		clusters = append(clusters, object{
			"clusterArn": ClusterARN, "clusterName": Cluster, "status": active, "capacityProviders": c.capacityProviders(),
			"runningTasksCount": counts[running], "pendingTasksCount": counts[provisioning] + counts[pending],
		})
	}
	return object{"clusters": clusters, "failures": failures}, nil
}

// checkTaskName refuses what is neither a task's ID nor the ARN of a task in this cluster.
func checkTaskName(name string) *apiError {
	id := name
	if strings.HasPrefix(name, "arn:") {
		resource, ours := strings.CutPrefix(name, ecsARNPrefix+"task/")
		parts := strings.Split(resource, "/")
		switch {
		case !ours || len(parts) > 2:
			return invalidParameter("Task Identifier is invalid")
		case len(parts) == 2 && parts[0] != Cluster:
			return invalidParameter("Invalid identifier: Identifier is for cluster %s. Your cluster is %s", parts[0], Cluster)
		}
		id = parts[len(parts)-1]
	}
	switch {
	case len(id) != 32 && len(id) != 36:
		return invalidParameter("taskId length should be one of [32,36]")
	case strings.Trim(id, "0123456789abcdef-") != "":
		return invalidParameter("Task Identifier is invalid")
	}
	return nil
}

// findTask returns the task with an ID or ARN, unless ECS has forgotten it.
func (c *Cloud) findTask(name string) *task {
	t := c.tasksByID[path.Base(name)]
	if t == nil || c.forgot(t) || name != t.id && name != t.arn {
		return nil
	}
	return t
}

func (c *Cloud) forgot(t *task) bool {
	return t.forgotten || t.LastStatus == stopped && time.Since(t.StoppedAt) > c.config.Timings.StoppedRetention
}

// reader returns what an eventually consistent read sees of a task: nil if nothing.
func (c *Cloud) reader() func(*task) *TaskState {
	now, lag, hiddenFor := time.Now(), c.faults.lag.current(), c.faults.missing.current()
	return func(t *task) *TaskState {
		if t == nil || c.forgot(t) || now.Sub(t.CreatedAt) < hiddenFor {
			return nil
		}
		for i := len(t.history) - 1; i >= 0; i-- {
			if now.Sub(t.history[i].UpdatedAt) >= lag {
				return &t.history[i]
			}
		}
		return nil
	}
}

type describeTasksInput struct {
	Cluster        string
	Tasks, Include []string
}

func (c *Cloud) describeTasks(in *describeTasksInput) (any, *apiError) {
	if err := checkCluster(in.Cluster); err != nil {
		return nil, err
	}
	if len(in.Tasks) == 0 {
		return nil, invalidParameter("Tasks cannot be empty.")
	}
	if len(in.Tasks) > maxPage {
		return nil, invalidParameter("Tasks cannot be longer than 100.")
	}
	tasks, failures, read := []taskView{}, []object{}, c.reader()
	for _, name := range in.Tasks {
		if err := checkTaskName(name); err != nil {
			return nil, err
		}
		t := c.findTask(name)
		if state := read(t); state != nil {
			tasks = append(tasks, t.view(*state, slices.Contains(in.Include, "TAGS")))
		} else {
			failures = append(failures, missing("task/"+Cluster, name))
		}
	}
	return object{"tasks": tasks, "failures": failures}, nil
}

type listTasksInput struct {
	paging
	Cluster, StartedBy, DesiredStatus                  string
	Family, LaunchType, ServiceName, ContainerInstance string
}

func (c *Cloud) listTasks(in *listTasksInput) (any, *apiError) {
	if err := checkCluster(in.Cluster); err != nil {
		return nil, err
	}
	otherFilter := in.Family+in.LaunchType+in.ServiceName+in.ContainerInstance != "" ||
		in.DesiredStatus != "" && !c.readings.StartedByAllowsDesiredStatus
	desired := cmp.Or(in.DesiredStatus, running)
	switch {
	case in.StartedBy != "" && otherFilter:
		return nil, invalidParameter("cannot specify startedBy with other arguments")
	case desired != running && desired != pending && desired != stopped:
		return nil, invalidParameter("Invalid desiredStatus %q.", desired)
	case in.ServiceName != "":
		return nil, badRequest("ServiceNotFoundException", "Service not found.")
	case in.ContainerInstance != "":
		return nil, invalidParameter("Referenced container instance not found.")
	}
	read := c.reader()
	return page(c, in.paging, "taskArns", c.tasks, func(t *task) (string, bool) {
		state := read(t)
		return t.arn, state != nil && state.DesiredStatus == desired &&
			(in.StartedBy == "" || in.StartedBy == t.input.StartedBy) &&
			(in.Family == "" || in.Family == t.definition.Family) &&
			(in.LaunchType == "" || in.LaunchType == onDemand)
	})
}

func (c *Cloud) stopTask(in *struct{ Cluster, Task, Reason string }) (any, *apiError) {
	if err := cmp.Or(checkCluster(in.Cluster), checkTaskName(in.Task)); err != nil {
		return nil, err
	}
	t := c.findTask(in.Task)
	if t == nil {
		return nil, invalidParameter("The referenced task was not found.")
	}
	c.stopByUser(t, in.Reason)
	return object{"task": t.view(t.latest(), false)}, nil
}

type paging struct {
	MaxResults *int
	NextToken  string
}

// page lists the next items that are selected. A token is a position in all, so it stays
// valid while items change and others are appended.
func page[T any](c *Cloud, in paging, key string, all []T, selected func(T) (string, bool)) (any, *apiError) {
	size := valueOr(in.MaxResults, maxPage)
	if size < 1 || size > maxPage {
		return nil, invalidParameter("maxResults must be between 1 and 100.")
	}
	size = min(size, cmp.Or(c.faults.pageSize.current(), size))
	start := 0
	if in.NextToken != "" {
		text, _ := base64.StdEncoding.DecodeString(in.NextToken)
		var err error
		if start, err = strconv.Atoi(string(text)); err != nil || start < 0 {
			return nil, invalidParameter("Invalid nextToken.")
		}
	}
	names := []string{}
	for i := start; i < len(all); i++ {
		name, wanted := selected(all[i])
		if !wanted {
			continue
		}
		if len(names) == size {
			return object{key: names, "nextToken": base64.StdEncoding.EncodeToString([]byte(strconv.Itoa(i)))}, nil
		}
		names = append(names, name)
	}
	return object{key: names}, nil
}
