#!/usr/bin/env python3
"""Real ranks on this machine. usage: jobs.py BUILD [unittest's arguments]"""

import contextlib
import json
import os
import random
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

BUILD = Path(sys.argv.pop(1)).resolve()
FERRY = str(BUILD / "ferry")
ONNX = Path(__file__).resolve().parent.parent / "onnx" / "families"
PATIENCE = 120

# Shared memory and loopback alone, for any user and on any number of cores.
os.environ.update(
    OMPI_ALLOW_RUN_AS_ROOT="1",
    OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
    OMPI_MCA_rmaps_base_oversubscribe="1",
    OMPI_MCA_plm="isolated",
    OMPI_MCA_ess_singleton_isolated="1",
    OMPI_MCA_pml="ob1",
    OMPI_MCA_btl="self,vader",
    OMPI_MCA_btl_vader_single_copy_mechanism="none",
    OMPI_MCA_btl_tcp_if_include="lo",
    OMPI_MCA_oob_tcp_if_include="lo",
    OMPI_MCA_orte_execute_quiet="1",
    OMPI_MCA_odls_base_sigkill_timeout="0",
)

ON_NPU = "--devices simnpu,cpu"
DIGITS = "mlp --data x.npy --labels y.npy --batch 32"
TESTED = "--test-data test_x.npy --test-labels test_y.npy"


def save(name, shape, values):
    code, kind = ("f", "<f4") if isinstance(values[0], float) else ("q", "<i8")
    header = f"{{'descr': '{kind}', 'fortran_order': False, 'shape': {shape}}}".ljust(117) + "\n"
    data = struct.pack(f"<{len(values)}{code}", *values)
    Path(name).write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", 118) + header.encode() + data)


def save_digits(prefix, rows, spoiled_row=None):
    generator = random.Random(rows)
    labels = [generator.randrange(10) for _ in range(rows)]
    pixels = [generator.random() + (at % 10 == label) for label in labels for at in range(784)]
    if spoiled_row:
        pixels[(spoiled_row - 1) * 784] = float("inf")
    save(f"{prefix}x.npy", (rows, 784), pixels)
    save(f"{prefix}y.npy", (rows,), labels)


def command(common, *ranks, launcher="", verb="train"):
    """One process, or a job with further flags for each rank."""
    words = [FERRY, verb, *shlex.split(common), "--json"]

    def on_cpu(words):
        return words if "--devices" in words else [*words, "--devices", "cpu"]

    if not ranks:
        return on_cpu(words)
    job = ["mpirun", *launcher.split()]
    for flags in ranks:
        job += ["-n", "1", *on_cpu([*words, "--distributed", *shlex.split(flags)]), ":"]
    return job[:-1]


@contextlib.contextmanager
def started(words):
    pipes = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with subprocess.Popen(words, text=True, **pipes) as job:
        try:
            yield job
        finally:
            job.terminate()


def finish(job):
    output, errors = job.communicate(timeout=PATIENCE)
    return subprocess.CompletedProcess(job.args, job.returncode, output, errors)


def run(words):
    with started(words) as job:
        return finish(job)


def process_of_rank(job, rank):
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = int((process / "stat").read_text().rsplit(")", 1)[1].split()[1])
            wanted = f"OMPI_COMM_WORLD_RANK={rank}".encode()
            if parent == job.pid and wanted in (process / "environ").read_bytes().split(b"\0"):
                return int(process.name)
    raise AssertionError(f"rank {rank} is not running")


def saved_step(path):
    with open(path, "rb") as file:
        header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
    return int(header["__metadata__"]["ferry.step"])


class Jobs(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        os.chdir(folder.name)
        save_digits("", 75)
        save_digits("test_", 33)

    def train(self, *flags, **options):
        result = run(command(*flags, **options))
        self.assertEqual(result.returncode, 0, result.stderr)
        self.errors = result.stderr
        return json.loads(result.stdout)  # which a second rank's output would spoil

    def assert_close(self, got, expected):
        self.assertEqual(len(got), len(expected))
        self.assertTrue(got)
        for a, b in zip(got, expected, strict=True):
            self.assertAlmostEqual(a, b, delta=2e-5 * max(abs(b), 1))

    def assert_match(self, common, *ranks, **options):
        alone = self.train(common)
        together = self.train(common, *ranks, **options)
        self.assertEqual(together["ranks"], len(ranks))
        self.assert_close(together["losses"], alone["losses"])
        if alone["test_loss"] is not None:
            self.assert_close([together["test_loss"]], [alone["test_loss"]])
            self.assertEqual(together["accuracy"], alone["accuracy"])
        return together

    def assert_fails(self, words, *flags):
        result = run(command(*flags))
        self.assertIn(result.returncode, (1, 2), result.stderr)
        complaints = [line for line in result.stderr.splitlines() if line.startswith("ferry: ")]
        self.assertEqual(len(complaints), 1, result.stderr)
        self.assertRegex(complaints[0], words)
        self.assertEqual(result.stdout, "")

    # ---- The same results ----

    def test_mlp_with_two_placements_and_a_short_batch(self):
        barred = f"{ON_NPU} --black-list adam"
        together = self.assert_match(f"{DIGITS} {TESTED} --steps 8", barred, "")
        self.assertEqual(self.errors.count("100%"), 1)
        half = self.train(f"mlp --batch 16 --steps 2 {barred}")
        self.assertEqual(together["bytes_per_step"], half["bytes_per_step"])

    def test_llama_with_two_placements_and_a_short_batch(self):
        tokens = random.Random(0).choices(range(256), k=21 * 64 + 1)
        save("x.npy", (21, 64), tokens[:-1])
        save("y.npy", (21, 64), tokens[1:])
        self.assert_match(
            "llama --data x.npy --labels y.npy --epochs 2",
            f"{ON_NPU} --device-option simnpu.mode=segment --black-list adamw,embedding_grad",
            "",
        )

    def test_ranks_agree_on_each_batchs_length_bucket(self):
        rows = ONNX.parent.parent / "data" / "rows"
        planned = f"{rows}/encoder.onnx --data {rows}/sentences.jsonl --batch 5"
        common = f"{planned} --test-data {rows}/sentences.jsonl --epochs 2 --lr 0.1"
        self.assertGreater(len(self.train(planned, "", "", verb="plan")["buckets"]), 1)
        together = self.assert_match(common, "", ON_NPU, "")
        self.assert_close(together["losses"], self.train(f"{common} --no-buckets")["losses"])

    def test_three_ranks_of_which_some_have_no_rows(self):
        save_digits("", 65)
        self.assert_match(f"{DIGITS} {TESTED} --epochs 2", "", ON_NPU, "--no-fusion")
        self.assert_match(f"{DIGITS} {TESTED} --batch 2 --steps 4", "", "", "")

    def test_one_rank_splits_its_share_to_fit_memory(self):
        common = "llama --batch 7 --steps 3 --optimizer momentum --fetch logits"
        whole = self.train(common, "", "", verb="plan")["memory"]["cpu"]
        split = self.assert_match(common, f"--memory cpu={whole - 1}", "")["fetched"][0]
        self.assertEqual(split["shape"], [4, 64, 256])
        self.assert_close(split["means"], self.train(common, "", "")["fetched"][0]["means"])

    def test_an_imported_model_over_loopback(self):
        files = f"--data {ONNX}/mlp.x.npy --labels {ONNX}/mlp.labels.npy"
        common = f"{ONNX}/mlp.default.onnx {files} --batch 5 --epochs 2"
        self.assert_match(common, "", ON_NPU, launcher="--mca btl self,tcp")

    def test_half_precision_on_one_rank(self):
        common = f"{DIGITS} --steps 6 --precision f16"
        alone = self.train(common)["losses"]
        together = self.train(common, f"{ON_NPU} --device-option simnpu.type=f16", "")["losses"]
        self.assertLess(alone[-1], 0.95 * alone[0])
        for a, b in zip(together, alone, strict=True):
            self.assertAlmostEqual(a, b, delta=0.01)

    def test_batch_norm_sees_the_whole_batch(self):
        """Shares of 3, 2 and 2 rows, then of 1, 1 and none. Evaluation checks the statistics."""
        values = random.Random(0)
        save("x.npy", (9, 1, 49, 10), [values.random() + at // 1960 for at in range(9 * 490)])
        save("y.npy", (9,), list(range(9)))
        common = "dscnn --data x.npy --labels y.npy --test-data x.npy --test-labels y.npy"
        common += " --batch 7 --epochs 2 --lr 0.001"
        self.assert_match(common, "", f"{ON_NPU} --black-list batch_norm_grad", ON_NPU)
        self.assert_match(common, "", "--memory cpu=1M")  # which recomputes
        self.assert_fails("batch_norm' mixes rows", common, "", "--memory cpu=400K")

    def test_chains_form_among_all_reduces(self):
        """A rank that is alone keeps its batch norms whole, so they run channel by channel."""
        self.assert_match("dscnn --batch 4 --steps 3 --threads 1 --lr 0.001", "")

    def test_the_ranks_statistics_are_not_in_half_precision(self):
        values = random.Random(0)
        save("x.npy", (4, 1, 49, 10), [values.gauss(0, 2000) for _ in range(4 * 490)])
        save("y.npy", (4,), list(range(4)))
        common = f"dscnn --data x.npy --labels y.npy --batch 4 --steps 4 {ON_NPU} --precision f16"
        common += " --device-option simnpu.type=f16"
        alone, together = self.train(common), self.train(common, "", "")
        self.assertEqual(together["skipped_steps"], alone["skipped_steps"])
        for a, b in zip(together["losses"], alone["losses"], strict=True):
            self.assertAlmostEqual(a, b, delta=0.01)

    def test_imported_batch_norm_sees_the_whole_batch(self):
        files = f"{ONNX}/resnet.x.npy", f"{ONNX}/resnet.labels.npy"
        data = "--data {0} --labels {1} --test-data {0} --test-labels {1}".format(*files)
        for export in ("script", "single"):
            common = f"{ONNX}/resnet.{export}.onnx {data} --batch 5 --epochs 2 --optimizer sgd"
            self.assert_match(common, "", "")

    def test_dropout_does_not_depend_on_the_ranks(self):
        save("x.npy", (11,), [row % 5 for row in range(11)])
        save("y.npy", (11,), [row * row % 5 for row in range(11)])
        common = f"{ONNX.parent}/tuning/tied.onnx --data x.npy --labels y.npy --loss-input logits"
        common += " --train table,val_1,mix_bias --batch 9 --epochs 2 --lr 0.1"
        self.assert_match(common, "", ON_NPU, "")

    def test_ignored_labels_count_over_the_whole_batch(self):
        """One rank has no label that counts, and the other splits its share."""
        tokens = random.Random(0).choices(range(256), k=6 * 64)
        save("x.npy", (6, 64), tokens)
        save("y.npy", (6, 64), [-100] * 230 + tokens[230:])
        common = "llama --data x.npy --labels y.npy --test-data x.npy --test-labels y.npy"
        common += " --batch 6 --steps 3 --no-shuffle --optimizer sgd --lr 0.1"
        whole = self.train(common, "", "", verb="plan")["memory"]["cpu"]
        self.assert_match(common, "", f"--memory cpu={whole - 1}")

    def test_a_model_whose_rows_mix_is_refused(self):
        save("x.npy", (4, 2), [at / 8 for at in range(8)])
        save("y.npy", (4,), [0, 1, 2, 0])
        model = f"{ONNX.parent}/tuning/similarity.onnx --data x.npy --labels y.npy --steps 1"
        self.assert_fails("cannot be shared among ranks, because node .* mixes rows", model, "", "")
        self.assertEqual(self.train(model, "")["losses"], self.train(model)["losses"])

    def test_without_mpirun_it_is_one_rank(self):
        one = self.train(f"{DIGITS} --steps 4 --distributed")
        self.assertEqual(one["ranks"], 1)
        self.assertEqual(one["losses"], self.train(f"{DIGITS} --steps 4")["losses"])

    # ---- The plan ----

    def test_all_reduces_lie_within_the_backward_pass(self):
        plan = self.train("mlp --write-assignment table --dot dot", "", "", verb="plan")
        ops = [op["op"] for op in plan["ops"]]
        exchanges = [at for at, op in enumerate(ops) if op == "all_reduce"]
        self.assertEqual([plan["ops"][at]["device"] for at in exchanges], ["cpu"] * 6)
        self.assertIn("matmul", ops[exchanges[3] :])
        self.assertGreater(ops.index("adam"), exchanges[-1])
        self.assertIn("all_reduce", Path("dot").read_text())
        self.train("mlp --steps 1 --assign table --black-list all_reduce", "", "")

    def test_ignored_labels_are_counted_over_the_whole_batch(self):
        # The first batch leaves rank 0 no label that counts.
        save("y.npy", (75,), [-100 if row < 20 or row % 3 == 0 else row % 10 for row in range(75)])
        flags = f"{DIGITS} --test-data x.npy --test-labels y.npy --optimizer sgd --lr 0.1"
        flags += " --no-shuffle --epochs 2"
        alone, shared = self.train(flags), self.train(flags, "", "")
        self.assert_close(shared["losses"], alone["losses"])
        self.assert_close([shared["test_loss"]], [alone["test_loss"]])
        self.assertEqual(shared["accuracy"], alone["accuracy"])

    # ---- Files ----

    def test_only_rank_0_writes_and_reads_checkpoints(self):
        files = [f"--checkpoint {rank}.ck --output {rank}.safetensors" for rank in range(2)]
        self.train(f"{DIGITS} --steps 2", *files)
        written = sorted(name for name in os.listdir() if not name.endswith(".npy"))
        self.assertEqual(written, ["0.ck", "0.safetensors"])
        resumed = self.train(f"{DIGITS} --steps 5 --resume", *files)
        self.assert_close(resumed["losses"], self.train(f"{DIGITS} --steps 5")["losses"][2:])

    def test_every_rank_resumes_with_the_settings_that_rank_0_reads(self):
        files = ["--checkpoint 0.ck", "--checkpoint 1.ck"]
        flags = f"{DIGITS} --optimizer momentum --lr 0.05 --weight-decay 0.5"
        self.train(f"{flags} --steps 2", *files)
        resumed = self.train(f"{DIGITS} --steps 5 --resume", *files)
        self.assert_close(resumed["losses"], self.train(f"{flags} --steps 5")["losses"][2:])

    @contextlib.contextmanager
    def endless_job(self, ranks=("", "")):
        self.endless = "divnet --lr 0.001 --checkpoint ck"
        Path("ck").unlink(missing_ok=True)
        flags = f"{self.endless} --steps 1000000000 --checkpoint-every 3"
        with started(command(flags, *ranks)) as job:
            deadline = time.monotonic() + PATIENCE
            while not Path("ck").exists():
                self.assertTrue(job.poll() is None and time.monotonic() < deadline)
                time.sleep(0.005)
            yield job

    def assert_resumes(self, *ranks):
        step = saved_step("ck")
        expected = self.train(f"divnet --lr 0.001 --steps {step + 5}")["losses"][step:]
        shutil.copy("ck", "copy")
        flags = f"{self.endless} --checkpoint copy --resume --steps {step + 5}"
        self.assert_close(self.train(flags, *ranks)["losses"], expected)

    def test_a_killed_rank_ends_the_job_and_any_number_resumes_it(self):
        for rank, resumers in ((0, ()), (1, ("", "", ""))):
            with self.endless_job() as job:
                os.kill(process_of_rank(job, rank), signal.SIGKILL)
                self.assertNotEqual(finish(job).returncode, 0)
            self.assert_resumes(*resumers)

    def test_a_stalled_rank_is_named_and_ends_the_job(self):
        for rank in (0, 2):
            with self.endless_job(["--rank-timeout 4"] * 3) as job:
                os.kill(process_of_rank(job, rank), signal.SIGSTOP)
                result = finish(job)
            self.assertEqual(result.returncode, 1, result.stderr)
            self.assertRegex(result.stderr, f": rank {rank} has stalled: .* after 4 seconds")
            self.assert_resumes()

    def test_a_signal_to_one_rank_stops_and_saves(self):
        for rank, number in ((0, signal.SIGINT), (1, signal.SIGTERM)):
            with self.endless_job() as job:
                os.kill(process_of_rank(job, rank), number)
                result = finish(job)
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertTrue(json.loads(result.stdout)["interrupted"])
            self.assertEqual(json.loads(result.stdout)["steps"], saved_step("ck"))

    def test_a_signal_to_mpirun_leaves_a_whole_checkpoint(self):
        with self.endless_job() as job:
            job.send_signal(signal.SIGINT)
            finish(job)
        self.assert_resumes()

    # ---- Failures ----

    def test_ranks_that_differ_are_told_how(self):
        save_digits("other_", 76)
        self.train("mlp --steps 0 --seed 1 --output other.safetensors")
        for flags, words in (
            ("--batch 16", "the batch '32', but rank 1 has the batch '16'"),
            ("--lr 0.5", "the learning rate 0.001, but rank 1 has the learning rate 0.5"),
            ("--steps 3", "a run to step 2, but rank 1 has a run to step 3"),
            ("--weights other.safetensors", "'.*weight' of .* with the CRC"),
            (TESTED, "the test data 'none'"),
            ("--checkpoint ck --resume", ".* but rank 1 has a checkpoint's optimizer"),
        ):
            with self.subTest(flags):
                expected = f"the ranks differ: rank 0 has {words}"
                self.assert_fails(expected, f"{DIGITS} --steps 2", "", flags)
        other = "mlp --data other_x.npy --labels other_y.npy"
        self.assert_fails("the data '75 rows.*the data '76 rows", "--batch 32", DIGITS, other)
        self.assert_fails("the model 'mlp', but rank 1 has the model 'divnet'", "", "mlp", "divnet")

    def test_a_failure_on_any_rank_is_reported_once(self):
        failing = f"{ON_NPU} --device-option simnpu.fail=1000"
        self.assert_fails("^ferry: rank 1: simnpu", f"{DIGITS} --steps 100", "", failing)
        self.assert_fails("^ferry: rank 1: .*absent", DIGITS, "", "--weights absent")
        self.assert_fails("^ferry: rank 0: .*absent", f"{DIGITS} --checkpoint absent/ck", "", "")
        self.assert_fails("^ferry: (?!rank).*absent", f"{DIGITS} --assign absent", "", "")
        self.assert_fails("^ferry: the loss at step", f"{DIGITS} --lr 1e30 --steps 9", "", "")
        save_digits("", 75, spoiled_row=30)
        self.assert_fails("rank 1: .* row 30 of x.npy", f"{DIGITS} --no-shuffle", "", "")

    def test_the_plugin_is_optional(self):
        for program in (FERRY, BUILD / "libferry.so"):
            self.assertNotIn("libmpi", run(["ldd", program]).stdout)
        loaded = run(["env", "LD_DEBUG=files", FERRY, "plan", "mlp", *ON_NPU.split()]).stderr
        self.assertIn("simnpu.so", loaded)
        self.assertNotIn("libmpi", loaded)
        Path("ferry-plugins").mkdir()
        alone = [shutil.copy(FERRY, "./ferry"), "train", "mlp", "--distributed"]
        for words in ("needs the plugin mpi.so", "cannot load the plugin"):
            result = run(alone)
            self.assertEqual(result.returncode, 1)
            self.assertIn(words, result.stderr)
            Path("ferry-plugins/mpi.so").write_text("damaged")

    # ---- From C ----

    def test_the_example(self):
        example = BUILD / "examples" / "distributed"
        alone = run([example]).stdout
        self.assertRegex(alone, r"step 40  loss 0\.00")
        self.assertEqual(run(["mpirun", "-n", "3", example]).stdout, alone)

    def test_the_library(self):
        for count, initializer in ((3, "ferry"), (2, "single"), (2, "multiple")):
            with self.subTest(initializer):
                result = run(
                    [
                        *f"mpirun -n {count} --bind-to none".split(),
                        BUILD / "mpi_library",
                        initializer,
                    ]
                )
                self.assertEqual((result.returncode, result.stdout + result.stderr), (0, ""))


if __name__ == "__main__":
    unittest.main()
