//! Hostfiles, rankfiles, files of programs and batch systems' allocations.

use super::{dry_run, hosts, rank_bindings, ranks};
use crate::support::Scratch;

const PBS: &str = "PBS_NODEFILE=nodes";

/// A command line, the clean text of its file `f`, and the plan.
const FORMATS: &[(&str, &str, &str)] = &[
    ("mpirun --hostfile f --bind-to none x", "a slots=2 max-slots=4\nb\nb\n", "a a b b"),
    ("mpiexec -f f -n 4 x", "a:2\nb ifhn=b-ib\n", "a a b a"),
    ("mpirun --map-by seq:file=f x", "b\na\nb\n", "b:0,4 a:0,4 b:1,5"),
    ("mpirun -rf f x", "rank 0=a slot=2-3\nrank 1=b slot=0:0,2\n", "a:2-3,6-7 b:0,2,4,6"),
    ("mpirun --app f", "-H a:2 -np 2 ./sea --fast\n-H b -n 1 ./sky 'a b'\n", "a:0,4 a:1,5 b:0,4"),
    ("mpiexec -hosts a,b -configfile f", "-n 2 \\\n./sea\n-n 1 ./sky\n", "a b a"),
    ("PBS_NODEFILE=nodes mpiexec -config f", "-n 1 : ./boss -v\nb* a : ./hand\n", "a b a"),
    ("PBS_NODEFILE=f mpiexec x", "a\na\nb\n", "a a b"),
    ("PE_HOSTFILE=f mpiexec x", "a.example 2 all.q@a.example UNDEFINED\nb 1 all.q@b 0,1\n", "a.example a.example b"),
    ("LSB_MCPU_HOSTS='a 1 b 1' LSB_AFFINITY_HOSTFILE=f mpirun x", "a 0,1,2 0 2\nb 5\n", "a:0-2 b:5"),
];

fn as_people_save_it(clean: &str) -> Vec<String> {
    vec![
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}{clean}"),
        clean.replace(' ', "\t").replace("'a\tb'", "'a b'"),
        clean.replace('\n', "  \t\n"),
        format!("  {}", clean.replace('\n', "\n  ")),
        format!("\n\n{}\n \n", clean.replace('\n', "\n\n").replace("\\\n\n", "\\\n")),
        format!("# l'été, \"größer\n{}  # fin: ü\n", clean.trim_end()),
        clean.trim_end().into(),
        format!("\u{feff}# é\r\n\r\n{}", clean.trim_end().replace('\n', " \r\n")),
    ]
}

#[test]
fn every_format_gives_the_same_plan_however_it_was_saved() {
    let scratch = Scratch::new();
    scratch.write("nodes", "a\na\nb\n");
    for &(line, clean, expected) in FORMATS {
        scratch.write("f", clean);
        assert_eq!(rank_bindings(&scratch, "laptop", line), expected, "{line}");
        let plan = ranks(&scratch, "laptop", line);
        for text in as_people_save_it(clean) {
            scratch.write("f", &text);
            assert_eq!(ranks(&scratch, "laptop", line), plan, "{line} with {text:?}");
        }
    }
}

#[test]
fn any_hostfile_spelling_works_under_any_command() {
    let scratch = Scratch::new();
    let spellings =
        ["a slots=2\nb SLOTS = 1", "a:2\nb:1", "a\nA\nb 1", "a slots=1\na:1\nme@b cpu=1 port=22", "a:2,b:1"];
    for text in spellings {
        scratch.write("f", text);
        for command in ["run", "mpirun", "mpiexec"] {
            assert_eq!(hosts(&scratch, &format!("{command} --hostfile f -n 3 x")), "a a b", "{command}: {text}");
        }
    }
    scratch.write("f", "n[08-09] slots=2\nw.1.example:1\nw.2.example max_slots=1\n::1 slots=1\n[fe80::2]:1\n");
    assert_eq!(hosts(&scratch, "mpirun --hostfile f x"), "n08 n08 n09 n09 w.1.example w.2.example ::1 fe80::2");
}

#[test]
fn a_mistake_is_shown_with_its_file_line_column_and_caret() {
    let scratch = Scratch::new();
    scratch.write("nodes", "a\n");
    let osc = format!("{PBS} mpiexec -config f");
    for (line, text, place, cause) in [
        ("mpirun --hostfile f x", "a\nb slots=four", "2:9", "whole number"),
        ("mpirun --hostfile f x", "a slot_count=4", "1:3", "no meaning"),
        ("mpirun --hostfile f x", "a b", "1:3", "one host on a line"),
        ("mpirun --hostfile f x", "-oProxyCommand", "1:1", "not a name"),
        ("mpirun --hostfile f x", "a:2 slots=3", "1:5", "twice"),
        ("mpiexec -f f x", "n[1-99999999]", "1:1", "limit"),
        ("mpirun -rf f x", "rank 0=a slot=0\nrank 2=a slot=1", "2:6", "rank 1 has no line"),
        ("mpirun -rf f x", "rank 0=a slot=0\nrank 1=a slot=9", "2:8", "no core 9"),
        ("mpirun -rf f x", "rank 0=a slot=3-1", "1:15", "rising range"),
        ("mpirun -rf f x", "0=a slot=1", "1:1", "write: rank 0"),
        ("mpirun --app f", "-n 1 x\n-n 1 --map-by rack y", "2:6", "not a mapping"),
        ("mpirun --app f", "-n 1 x 'open", "1:8", "never closed"),
        ("mpirun --app f", "--app f", "1:1", "cannot name another"),
        ("mpiexec -configfile f", "-n 1 x\n-n 2", "2:5", "no program"),
        (&osc, "-n 2 x : y", "1:6", "only the ':'"),
        (&osc, "\n-n two : y", "2:4", "whole number"),
    ] {
        scratch.write("f", text);
        dry_run(&scratch, "laptop", line).ended_with(2).said(&format!("--> f:{place}\n")).said(" ^").said(cause);
    }
}

#[test]
fn words_in_files_are_quoted_as_in_a_shell_and_never_expanded() {
    let scratch = Scratch::new();
    scratch.write("f", r#"-n 1 x 'a  b' "$HOME" \* ':' `id` # no"#);
    let expected = serde_json::json!(["x", "a  b", "$HOME", "*", ":", "`id`"]);
    assert_eq!(ranks(&scratch, "laptop", "mpirun --app f")[0]["argv"], expected);
    assert_eq!(ranks(&scratch, "laptop", "sed 's/1/1 :/' f | mpiexec -config -")[0]["argv"], expected);
}

#[test]
fn a_batch_jobs_allocation_gives_the_hosts_and_holds() {
    let scratch = Scratch::new();
    scratch.write("nodes", "a1\na1\na2\na2\nb\n");
    for variables in [
        "SLURM_JOB_NODELIST='a[1-2],b' SLURM_TASKS_PER_NODE='2(x2),1'",
        "SLURM_NODELIST=a1,a2,b SLURM_TASKS_PER_NODE=1 SLURM_JOB_CPUS_PER_NODE=2,2,1",
        "LSB_MCPU_HOSTS='a1 2 a2 2 b 1 '",
        "LSB_HOSTS='a1 a1 a2 a2 b'",
        "LSB_DJOB_HOSTFILE=nodes",
        PBS,
    ] {
        for command in ["run -n 5", "mpirun", "mpiexec"] {
            assert_eq!(hosts(&scratch, &format!("{variables} {command} x")), "a1 a1 a2 a2 b", "{variables}");
        }
        assert_eq!(hosts(&scratch, &format!("{variables} mpiexec -pernode x")), "a1 a2 b");
        assert_eq!(hosts(&scratch, &format!("{variables} mpirun -ppn 1 -n 4 x")), "a1 a2 b a1");
        assert_eq!(hosts(&scratch, &format!("{variables} mpirun -H b x")), "b");
        assert_eq!(hosts(&scratch, &format!("{variables} mpiexec -n 6 x")), "a1 a1 a2 a2 b a1");
        for command in ["run", "mpirun", "mpiexec --nooversubscribe"] {
            dry_run(&scratch, "laptop", &format!("{variables} {command} -n 6 x")).ended_with(2).said("5 slots");
        }
    }
    let uneven = "SLURM_JOB_NODELIST=a,b SLURM_TASKS_PER_NODE='2(x3)' mpirun x";
    dry_run(&scratch, "laptop", uneven).ended_with(2).said("SLURM_TASKS_PER_NODE");
    dry_run(&scratch, "laptop", "PBS_NODEFILE=gone mpirun x").ended_with(2).said("PBS_NODEFILE: cannot read 'gone'");
}

#[test]
fn shared_memory_modes_merge_the_ranks_of_a_line_on_a_host() {
    let scratch = Scratch::new();
    scratch.write("nodes", "a\na\na\nb\nb\n");
    scratch.write("f", "-n 2 : x\n-n 3 : y\n");
    let line = |mode: &str| format!("{PBS} mpiexec {mode} -bind-to core -config f");
    assert_eq!(rank_bindings(&scratch, "laptop", &line("-mpich-p4-shmem")), "a:0-1,4-5 a:2,6 b:0-1,4-5");
    assert_eq!(rank_bindings(&scratch, "laptop", &line("-comm=shmem")), "a:0-1,4-5");
    dry_run(&scratch, "laptop", &line("-comm=shmem")).said("only the first 2 of 5 ranks start");
    dry_run(&scratch, "laptop", &line("-comm=mpich-p4")).ended_with(2).said("does not speak p4");
    dry_run(&scratch, "laptop", &line("-comm gm")).ended_with(2).said("does not speak gm");
}
