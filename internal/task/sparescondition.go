package task

// SparesCondition is true on the Node while it may have spares that no pod has claimed. drain waits for its end.
const SparesCondition = "KeepsSpares"
