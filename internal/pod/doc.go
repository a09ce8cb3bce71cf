// Package pod is the one place where a pod's spec and annotations are interpreted and judged.
// Parse returns a Verdict: a Model of the pod, whether it can run, and what will differ from an
// ordinary node. Tasks are built from the Model alone. Nothing here or below does I/O.
//
//	                 ┌─ taskdef ─▶ the ECS task definition
//	Parse ─▶ Model ──┼─ payload ─▶ what the launcher is sent: processes, probes and files
//	                 └─ podenv ──▶ a container's environment, for both of those
//
// # Adding a pod field
//
//  1. Give it a row in the table of fields: fields_pod.go, fields_container.go or
//     fields_security.go. The row says whether the field works, differs or is refused, and is
//     the source of the pod's message and of docs/pod-fields.md. A test fails for a field
//     of the Kubernetes API that has no row. A field that is refused needs nothing more.
//  2. Put what the field means in the Model, in Read, with its default applied. A container's
//     field that needs no interpreting is there already, since Container embeds the spec's.
//     An annotation, or anything else that depends on the node's Options, is read in Parse.
//  3. Use it in taskdef if ECS must act on it, or in payload if the launcher must.
//     Neither of them checks the spec again.
//  4. For the launcher, also add it to channel.Pod or channel.Container. The agent passes a
//     container's share on in local.Run, and the shim applies it in prepare_linux.go.
//     Launchers of earlier releases ignore it.
package pod
