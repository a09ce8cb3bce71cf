// Package sim runs the real driver, ledger and decision code against models of the
// API server, ECS and the agent, on a virtual clock. One seed fixes every pod
// operation, delay, fault and crash, so a failure replays exactly:
//
//	go test ./syncer/internal/sim -run 'TestSimulation$' -sim.first SEED -sim.seeds 1 -sim.trace -v
package sim
