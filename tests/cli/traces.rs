//! The traces of `torch.profiler`, and NCCL Inspector's records, as one job. Those of GPUs are made up.

use serde_json::{Value, json};

use crate::support::*;

/// One rank's events. Times are microseconds.
struct Trace {
    events: Vec<Value>,
    clock: u64,
}

/// What a rank does in each step of 100 ms, before an all-reduce that takes 10 ms once all have come.
#[derive(Clone, Copy)]
struct Step {
    loading: u64,
    python: u64,
    kernel: u64,
}

const EVEN: Step = Step { loading: 1000, python: 1000, kernel: 40_000 };

impl Trace {
    /// Each host's clock is an hour ahead of the last one's.
    fn of(rank: usize) -> Self {
        Self { events: Vec::new(), clock: 1_700_000_000_000_000 + 3_600_000_000 * rank as u64 }
    }

    fn on_cpu(&mut self, category: &str, name: &str, (start, length): (u64, u64), args: &Value) {
        self.events.push(json!({"ph": "X", "cat": category, "name": name, "tid": 1, "ts": self.clock + start, "dur": length, "args": args}));
    }

    fn kernel(&mut self, name: &str, (start, length): (u64, u64), mut args: Value) {
        args["correlation"] = json!(self.events.len() + 1);
        self.on_cpu("cuda_runtime", "cudaLaunchKernel", (start, 1), &args);
        self.events.push(json!({"ph": "X", "cat": "kernel", "name": name, "tid": 7, "ts": self.clock + start, "dur": length, "args": args}));
    }

    fn call(&mut self, name: &str, group: &[usize], span: (u64, u64), more: &Value) {
        let mut args = json!({
            "Collective name": name, "In msg nelems": 1 << 20, "dtype": "BFloat16", "Group size": group.len(),
            "Process Group Name": format!("{group:?}"), "Process Group Ranks": format!("{group:?}"),
        });
        args.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        self.kernel("ncclDevKernel_Generic(ncclDevKernelArgs)", span, args);
    }

    fn step(&mut self, number: u64, length: u64) {
        self.on_cpu("user_annotation", &format!("ProfilerStep#{number}"), (0, length), &json!({}));
        self.clock += length;
    }

    fn text(&self, rank: usize, ranks: usize) -> String {
        let info = json!({"backend": "nccl", "rank": rank, "world_size": ranks});
        json!({"schemaVersion": 1, "distributedInfo": info, "traceEvents": self.events}).to_string()
    }
}

fn data_parallel(sandbox: &Sandbox, folder: &str, last: Step, first_step: u64, has_overlap: bool) {
    let work = |step: Step| step.loading + step.python + step.kernel;
    for rank in 0..4 {
        let (mut trace, own, end) = (Trace::of(rank), if rank == 3 { last } else { EVEN }, work(last) + 10_000);
        trace.clock += first_step * 100_000;
        for number in first_step..first_step + 4 {
            trace.on_cpu("user_annotation", "enumerate(DataLoader)#_Iter.__next__", (0, own.loading), &json!({}));
            trace.on_cpu("python_function", "model.py(31): build_mask", (own.loading, own.python), &json!({}));
            trace.kernel("void gemm<float>(int)", (own.loading + own.python, own.kernel), json!({}));
            trace.call("allreduce", &[0, 1, 2, 3], (work(own), end - work(own)), &json!({}));
            if has_overlap {
                trace.kernel("void gemm<float>(int)", (work(own), end - work(own) - 2000), json!({}));
            }
            trace.step(number, end);
        }
        sandbox.write(&format!("{folder}/worker-{}-{first_step}", 9 - rank), trace.text(rank, 4));
    }
}

/// The manual's folder, of a job that a benchmark on two ranks can follow.
#[cfg(feature = "cuda")]
pub fn furnish(sandbox: &Sandbox) {
    for rank in 0..2 {
        let mut trace = Trace::of(rank);
        trace.call("allreduce", &[0, 1], (0, 100), &json!({"In msg nelems": 1024, "dtype": "Float"}));
        sandbox.write(&format!("traces/{rank}.json"), trace.text(rank, 2));
    }
}

fn report(sandbox: &Sandbox, files: &str) -> Value {
    sandbox.run(&format!("collscope report {files} --format json")).exits(0).json()
}

#[test]
fn the_late_rank_is_named_with_what_it_did_though_the_clocks_differ() {
    let sandbox = Sandbox::for_files();
    for (last, words) in [
        (Step { loading: 41_000, ..EVEN }, "mostly in the data loader."),
        (Step { kernel: 80_000, ..EVEN }, "mostly in the kernel gemm."),
        (Step { python: 41_000, ..EVEN }, "mostly in build_mask (model.py:31), on the CPU, while the GPU is idle."),
    ] {
        data_parallel(&sandbox, "traces", last, 5, false);
        let report = report(&sandbox, "traces");
        let late = finding(&report, "straggler");
        assert_eq!((&late["ranks"], number(&late["gain_s"])), (&json!([3]), 0.12));
        assert_contains(text(&late["message"]), &format!("late in 4 of 4 steps. The extra time is {words}"));
        let (row, step) = (&report["watch"]["calls"][0], &report["watch"]["traced"]["steps"][1]);
        assert_eq!([&row["bytes"], &row["transfer_ns"], &row["waiting_ns"]], [2 << 20, 10_000_000, 120_000_000]);
        assert_eq!([&step["number"], &step["exposed_ns"], &step["late"]["by_ns"]], [6, 40_000_000, 40_000_000]);
    }
}

#[test]
fn what_compute_hides_costs_nothing_and_accuses_nobody() {
    let sandbox = Sandbox::for_files();
    data_parallel(&sandbox, "traces", Step { kernel: 80_000, ..EVEN }, 0, true);
    let report = report(&sandbox, "traces");
    assert_eq!(report["findings"], json!([]));
    let rank = &report["watch"]["ranks"][0];
    assert_eq!([&rank["collectives_ns"], &rank["exposed_ns"]], [200_000_000, 8_000_000]);
}

#[test]
fn unequal_stages_of_a_pipeline_are_not_accused_and_a_slow_replica_of_one_is() {
    let sandbox = Sandbox::for_files();
    for (extra, accused) in [(0, json!([])), (30_000, json!([[3]]))] {
        for rank in 0..4 {
            // Ranks 0 and 1 are the first stage. Each sends to the rank two above it.
            let (mut trace, pair) = (Trace::of(rank), [rank % 2, rank % 2 + 2]);
            let (done, end) = (71_000 + if rank == 3 { extra } else { 0 }, 73_000 + extra);
            for number in 0..3 {
                if rank < 2 {
                    trace.kernel("first", (0, 10_000), json!({}));
                    trace.call("send", &pair, (10_000, 1000), &json!({"Dst Rank": 1}));
                    trace.call("allreduce", &[0, 1], (11_000, 1000), &json!({}));
                } else {
                    trace.call("recv", &pair, (0, 11_000), &json!({"Src Rank": 0}));
                    trace.kernel("second", (11_000, done - 11_000), json!({}));
                    trace.call("allreduce", &[2, 3], (done, end - 1000 - done), &json!({}));
                }
                let arrives = if rank < 2 { 12_000 } else { end - 1000 };
                trace.call("allreduce", &[0, 1, 2, 3], (arrives, end - arrives), &json!({}));
                trace.step(number, end);
            }
            sandbox.write(&format!("traces/{rank}.json"), trace.text(rank, 4));
        }
        let report = report(&sandbox, "traces");
        assert_eq!(
            findings(&report, "straggler").iter().map(|found| found["ranks"].clone()).collect::<Value>(),
            accused
        );
        assert_eq!(
            report["watch"]["traffic"][0],
            json!({"from_rank": 0, "to_rank": 2, "messages": 3, "bytes": 6 << 20})
        );
    }
}

#[test]
fn windows_are_joined_and_a_missing_cut_or_foreign_file_is_told() {
    let sandbox = Sandbox::for_files();
    [10, 50].into_iter().for_each(|first| data_parallel(&sandbox, "traces", EVEN, first, false));
    let whole = report(&sandbox, "traces");
    assert_eq!(
        (items(&whole["watch"]["traced"]["steps"]).len(), &whole["watch"]["run_time_ns"]),
        (8, &json!(416_000_000))
    );
    let trace = std::fs::read(sandbox.path("traces/worker-9-10")).unwrap();
    sandbox.write("traces/worker-9-10", &trace[..trace.len() / 2]);
    std::fs::remove_file(sandbox.path("traces/worker-9-50")).unwrap();
    let part = report(&sandbox, "traces");
    assert_contains(text(&finding(&part, "not-seen")["message"]), "no file of rank 0");
    assert_contains(
        text(&finding(&part, "incomplete")["message"]),
        "worker-9-10 is left out, because this trace is cut short",
    );
    sandbox.run("collscope report traces/worker-9-10").refuses("cut short");
    sandbox.write("other.json", r#"{"traceEvents": [{"ph": "X", "cat": "v8", "name": "a", "ts": 1, "dur": 1}]}"#);
    sandbox.run("collscope report other.json").refuses("a trace in Chrome's format");
}

#[test]
fn events_without_a_time_are_counted_as_left_out() {
    let (sandbox, mut trace) = (Sandbox::for_files(), Trace::of(0));
    (0..4).for_each(|index| trace.call("allreduce", &[0], (1000 * index, 100), &json!({})));
    for (kernel, field, value) in [(3, "ts", Value::Null), (5, "dur", json!(-1)), (7, "ts", json!(0))] {
        trace.events[kernel][field] = value;
    }
    sandbox.write("trace.json", trace.text(0, 1));
    let report = report(&sandbox, "trace.json");
    assert_eq!(report["watch"]["calls"][0]["calls"], 1);
    assert_contains(text(&finding(&report, "not-seen")["message"]), "start or length: 3 events of rank 0");
}

#[test]
fn an_old_trace_has_its_sizes_only_on_the_cpu_or_not_at_all() {
    let (sandbox, mut trace) = (Sandbox::for_files(), Trace::of(0));
    trace.on_cpu(
        "user_annotation",
        "nccl:all_reduce",
        (0, 50),
        &json!({"Input Dims": [[8, 32]], "Input type": ["c10::Half"]}),
    );
    trace.kernel("ncclKernel_AllReduce_RING_LL_Sum_half(ncclWorkElem)", (10, 100), json!({}));
    trace.kernel("ncclKernel_AllGather_RING_LL_Sum_int8_t(ncclWorkElem)", (200, 50), json!({}));
    sandbox.write("old.json", trace.text(0, 1));
    let report = report(&sandbox, "old.json");
    let rows: Vec<_> =
        items(&report["watch"]["calls"]).iter().map(|row| json!([row["function"], row["bytes"]])).collect();
    assert_eq!(rows, [json!(["nccl:all_reduce", 512]), json!(["nccl:all_gather", null])]);
    assert_contains(text(&findings(&report, "not-seen")[0]["message"]), "50% of the calls have no size");
}

#[test]
fn inspectors_files_are_one_job_whose_waiting_is_no_transfer() {
    let sandbox = Sandbox::for_files();
    for rank in 0..4 {
        let record = |number: u64| {
            let header = json!({"id": "0xa", "rank": rank, "n_ranks": 4});
            let metadata =
                json!({"hostname": "oak", "pid": 70 - rank, "dump_timestamp_us": 5_000_000 + 50_000 * number});
            let call = json!({"coll": "AllReduce", "coll_sn": number, "coll_msg_size_bytes": 4096, "coll_exec_time_us": if rank == 2 { 100 } else { 20_100 }});
            json!({"header": header, "metadata": metadata, "coll_perf": call}).to_string() + "\n"
        };
        // It drops records when they come too fast.
        sandbox.write(&format!("logs/oak-pid{}.log", 70 - rank), (rank..40).map(record).collect::<String>());
    }
    let report = report(&sandbox, "logs");
    assert_eq!(finding(&report, "straggler")["ranks"], json!([2]));
    assert!(number(&report["watch"]["calls"][0]["transfer_ns"]) < 400_000.0, "{}", report["watch"]["calls"][0]);
}

#[test]
fn two_folders_compare_and_the_dashboard_has_the_steps() {
    let sandbox = Sandbox::for_files();
    data_parallel(&sandbox, "before", Step { loading: 53_000, ..EVEN }, 0, false);
    data_parallel(&sandbox, "after", EVEN, 0, false);
    let ratio = number(&sandbox.run("collscope compare before after --format json").json()["job"]["ratio"]);
    assert!((ratio - 0.5).abs() < 1e-12, "{ratio}");
    sandbox.run("collscope import before -o p.json").exits(0);
    assert_eq!(sandbox.report()["watch"], report(&sandbox, "before")["watch"]);
    Terminal::start(&sandbox, "collscope view before", 120, 30)
        .shows("Load imbalance")
        .press("6")
        .shows("the data loader")
        .press("q")
        .exits(0);
}

#[cfg(feature = "mpi")]
#[test]
fn folders_with_different_numbers_of_steps_are_compared_by_the_step() {
    let sandbox = Sandbox::for_files();
    [0, 10].into_iter().for_each(|first| data_parallel(&sandbox, "long", EVEN, first, false));
    data_parallel(&sandbox, "short", Step { kernel: 66_000, ..EVEN }, 0, false);
    let job = &sandbox.run("collscope compare long short --format json").json()["job"];
    assert!((number(&job["base_s"]) - 0.052).abs() < 1e-9 && (number(&job["ratio"]) - 1.5).abs() < 1e-9, "{job:#}");
    assert_contains(text(&job["sentence"]), "a step time of");
}

#[test]
fn real_traces_of_gloo_name_a_slow_loader_and_give_a_benchmark_its_plan() {
    let Some((sandbox, program)) = crate::stuck_jobs::on_gloo(2, "train.py") else { return };
    sandbox.run(&format!("{program} 12 0.2 traces")).exits(0);
    let report = report(&sandbox, "traces");
    let late = finding(&report, "straggler");
    assert_eq!((&late["ranks"], &late["sites"][0]), (&json!([1]), &json!("__getitem__ (train.py:16)")));
    assert_contains(text(&late["message"]), "the data loader");
    sandbox.run("collscope run --like traces --backend mpi -n 3 -J p.json").exits(0);
    assert!(cases(&sandbox.report()).iter().all(|case| case["bytes"] == 4 * 263_168 && case["ranks"] == 2));
    assert_contains(&sandbox.run("collscope report traces --baseline p.json").exits(0).stdout, "benchmark");
}
