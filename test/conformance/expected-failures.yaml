# The specs that fail because Fargate or a virtual node cannot do what they ask.
# A fault of this project's is fixed, never listed. `go run ./test/conformance -list` prints the names.
