"""run_script with real R, rjags, R2jags and R2WinBUGS."""

import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext

import numpy as np
import pandas as pd
import psutil
import pytest

import bridge
from bridge.fitting import script_run
from bridge.r.installation import build_r_environment, require_r_home
from bridge.r.script_process import choose_working_directory
from bridge.results.sources import load_draws

# `extra` and `predicted` have no observed descendant, so monitoring them consumes random numbers.
PRELUDE = """
writeLines("model {
  for (i in 1:N) { y[i] ~ dnorm(a + b[1] * x[i], 1 / s^2); predicted[i] ~ dnorm(a, 1) }
  for (j in 1:2) { for (k in 1:3) { extra[j, k] ~ dnorm(10 * j + k, 100) } }
  for (k in 1:2) { b[k] ~ dnorm(0, 0.01) }
  a ~ dnorm(0, 0.01)
  s ~ dunif(0, 10)
}", "model.txt")
set.seed(1)
x <- rnorm(10); y <- 1 + x + rnorm(10); N <- 10; data <- list(x = x, y = y, N = N)
inits <- lapply(1:2, function(k) list(a = k, .RNG.name = "base::Super-Duper", .RNG.seed = k))
"""
SAMPLE = 'rjags::coda.samples(rjags::jags.model("model.txt", data, inits, 2), "a", 50)'


def write_script(directory, code, prelude=PRELUDE):
    """Write a script whose `code` starts at line 1, after sourcing `prelude`."""
    (directory / "prelude.R").write_text(prelude)
    (path := directory / "analysis.R").write_text(f'source("prelude.R"); {code}', "utf-8")
    return path


def run_rscript(path):
    environment = os.environ | build_r_environment(home := require_r_home())
    command = [home / "bin" / "Rscript", path]
    options = {"cwd": path.parent, "env": environment, "capture_output": True, "text": True}
    return subprocess.run(command, check=True, **options).stdout


def read_draws(path):
    return load_draws(path, pytest.fail)


def assert_draws_equal(actual, expected):
    assert set(actual.names) == set(expected.names)
    np.testing.assert_array_equal(actual.select(expected.names).values, expected.values)


@pytest.fixture(scope="module")
def rjags_result(tmp_path_factory):
    code = """library(rjags)
    model <- jags.model("model.txt", data, inits, n.chains = 2, n.adapt = 150)
    update(model, 70)
    saveRDS(coda.samples(model, c("a", "predicted"), 200), "first.rds")
    dic <- dic.samples(model, 30)
    saveRDS(coda.samples(model, c("b[1]", "extra[2,2:3]", "deviance"), 301, 3), "second.rds")
    set.factory("bugs::Conjugate", "sampler", FALSE)
    unseeded <- jags.model("model.txt", data, function() list(a = rnorm(1)), n.chains = 3)
    draws <- jags.samples(unseeded, c("a", "extra"), 40)
    code <- "data { z ~ dnorm(5, 1) } model { z ~ dnorm(m, 1); m ~ dnorm(0, 0.1); one <- 1 }"
    draws <- coda.samples(jags.model(textConnection(code)), "m", 1)
    cat(format(runif(1), digits = 15), "is next\\n")
    """
    path = write_script(tmp_path_factory.mktemp("rjags"), code)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(script_run, "MAX_REPORT_COUNT", 1)
        return bridge.run_script(path, out=path.parent / "out")


def test_rjags_calls_are_identical_with_and_without_seeds(rjags_result):
    calls = pd.read_csv(rjags_result.folder / "calls.csv")
    assert calls["line"].tolist() == [4, 6, 9, 11]
    assert calls["function"][1:3].tolist() == ["rjags::coda.samples", "rjags::jags.samples"]
    assert (calls["verdict"] == "same").all() and calls["identical"].all()
    assert calls.loc[1, "chains":"thin"].tolist() == [2, 150, 300, 100, 3]
    assert calls["seeds"][[0, 2]].tolist() == ["1 2", "state state state"]
    assert not rjags_result.failed


def test_draws_and_random_numbers_equal_those_of_plain_rscript(rjags_result):
    directory = rjags_result.folder.parent
    for path in directory.glob("*.rds"):
        path.unlink()
    assert run_rscript(directory / "analysis.R") in (directory / "out/output.txt").read_text()
    for run, name in zip(rjags_result.runs, ("first.rds", "second.rds"), strict=False):
        assert_draws_equal(run.draws, expected := read_draws(directory / name))
        assert (run.draws.start, run.draws.thin) == (expected.start, expected.thin)


@pytest.mark.parametrize("number", [2, 3])
def test_call_directory_is_repeated_by_its_own_script(rjags_result, number):
    output = run_rscript(rjags_result.folder / f"call-{number}" / "reproduce.R")
    assert "identical to the saved run's" in output


def test_reports_are_limited_with_a_note(rjags_result):
    assert [path.parent.name for path in rjags_result.folder.glob("*/report.html")] == ["call-1"]
    assert any("diagnose" in note for note in rjags_result.notes)


def test_call_directory_opens_and_matches_r_draws(rjags_result):
    directory = rjags_result.folder / "call-1"
    assert bridge.load(directory).record["script"] == {"function": "rjags::coda.samples", "line": 4}
    assert bridge.diff(directory, directory / "r_draws.rds").same


def test_unrecorded_change_to_a_model_is_not_reported_as_same(tmp_path):
    code = """model <- rjags::jags.model("model.txt", data, inits, 2)
    .Call("set_parameters", model$ptr(), list(.RNG.seed = 9), 1L, PACKAGE = "rjags")
    draws <- rjags::coda.samples(model, "a", 20)"""
    result = bridge.run_script(write_script(tmp_path, code))
    assert not result.calls.at[1, "identical"] and result.calls.at[1, "verdict"] != "same"
    assert result.failed


def test_r2jags_calls_have_one_row_each_and_its_stand_in_gives_its_draws(tmp_path):
    code = """library(R2jags)
    fit_locally <- function(sample) {
      y <- rev(y)
      set.seed(2)
      sample(c("x", "y", "N"), function() list(a = rnorm(1)), c("a", "extra"), "model.txt",
             n.chains = 2, n.iter = 400, jags.module = "dic")
    }
    fit <- fit_locally(jags)
    longer <- autojags(fit, n.iter = 100, Rhat = 0.5)
    saveRDS(as.mcmc(longer), "longer.rds")
    parallel <- jags.parallel(data, NULL, "a", "model.txt", n.iter = 200, jags.module = "dic")
    saveRDS(as.mcmc(parallel), "parallel.rds")
    stand_in <- fit_locally(getOption("scedbridge.host")$run_r2jags)
    fields <- c("mean", "sims.list", "summary")
    stopifnot(all.equal(stand_in$BUGSoutput[fields], fit$BUGSoutput[fields]))
    """
    result = bridge.run_script(write_script(tmp_path, code))
    functions = ["R2jags::jags", "R2jags::autojags", "R2jags::jags.parallel"]
    assert result.calls["function"][:3].tolist() == functions and len(result.calls) == 4
    assert result.calls["identical"].all()
    np.testing.assert_array_equal(
        result.runs[0].program.data["y"][::-1], result.runs[2].program.data["y"]
    )
    assert_draws_equal(result.runs[1].draws, read_draws(tmp_path / "longer.rds"))
    assert_draws_equal(result.runs[2].draws, read_draws(tmp_path / "parallel.rds"))
    assert_draws_equal(result.runs[3].draws, result.runs[0].draws)


def test_missing_wrappers_run_from_their_arguments(tmp_path):
    code = """if (!require(runjags)) stop("no runjags")
    code <- c(readLines("model.txt"), "#data# x, y, N", "#monitor# s, a")
    fit <- run.jags(code, inits = inits, adapt = 100, burnin = 50, sample = 80, thin = 2)
    model <- rjags::jags.model("model.txt", data, inits, 2, n.adapt = 100); update(model, 50)
    expected <- rjags::coda.samples(model, c("a", "s"), 160, 2)
    stopifnot(all.equal(summary(fit)[c("a", "s"), "Mean"], colMeans(as.matrix(expected))))
    stopifnot(nrow(combine.mcmc(extend.jags(fit, sample = 20)$mcmc)) == 200)
    auto <- autorun.jags("model.txt", "a", data, 2, inits, startsample = 4000,
                         method = "rjparallel")
    saveRDS(coda::as.mcmc.list(auto), "auto.rds")
    ui <- jagsUI::jags(data, NULL, c("extra", "a"), "model.txt", 2, n.iter = 300, modules = NULL)
    stopifnot(round(ui$mean$extra) == outer(c(10, 20), 1:3, "+"), ui$q2.5$a < ui$mean$a)
    stopifnot(dim(ui$sims.list$extra) == c(600, 2, 3))
    jagsUI::pp.check(ui, "a", "a")
    """
    with pytest.raises(bridge.InputError, match=r"line 14: .*needs the package jagsUI") as caught:
        bridge.run_script(write_script(tmp_path, code))
    result = caught.value.result
    assert result.calls["samples"][[1, 2, 3, 5]].tolist() == [80, 80, 100, 300]
    assert result.calls["identical"].all()
    assert_draws_equal(result.runs[0].draws, result.runs[1].draws)
    assert_draws_equal(result.runs[3].draws, read_draws(tmp_path / "auto.rds"))
    assert any(note.startswith("runjags is not installed") for note in result.notes)


def test_bugs_returns_an_ordinary_object_with_bugs_meaning(tmp_path):
    code = """library(R2WinBUGS)
    model <- function() {
      for (j in 1:2) { for (k in 1:3) {
        m[j, k] ~ dnorm(0, 1.0E-6); table[j, k] ~ dnorm(m[j, k], 1e4) } }
      rate ~ dgamma(1, 1)
      time ~ dexp(rate) %_% I(limit, )
    }
    fit_locally <- function() {
      table <- outer(c(10, 20), 1:3, "+"); limit <- 3; time <- NA
      bugs(list("table", "limit", "time"), function() list(time = 4), c("rate", "m"), model,
           n.iter = 8000, n.thin = 2, bugs.directory = "c:/WinBUGS14/", debug = TRUE)
    }
    fit <- fit_locally()
    stopifnot(fit$n.keep == 2000, round(fit$mean$m) == outer(c(10, 20), 1:3, "+"))
    stopifnot(round(fit$sims.list$m[1, 2, 3]) == 23, rownames(fit$summary)[3] == "m[1,2]")
    expected <- as.bugs.array(fit$sims.array, DIC = TRUE)
    for (name in c("summary", "mean", "sd", "median", "last.values", "pD", "DIC", "long.short",
                   "indexes.short", "dimension.short", "root.short")) {
      stopifnot(all.equal(fit[[name]], expected[[name]], check.attributes = FALSE))
    }
    print(fit); plot(fit); attach.bugs(fit)
    writeLines("model { r ~ dbin(p, n); p ~ dbeta(1, 1) }", "binomial.txt")
    writeLines("list(r = 3, n = 10)", "data.txt")
    files <- R2OpenBUGS::bugs("data.txt", list(list(p = 0.5)), "p", 3000, "BINOMIAL.txt",
                              n.chains = 1, n.burnin = 100, n.thin = 3, codaPkg = TRUE, DIC = FALSE)
    saveRDS(R2OpenBUGS::read.bugs(files, quiet = TRUE), "coda.rds")
    bugs(list(r = 3, n = 10), NULL, "q", "binomial.txt")
    """
    with pytest.raises(bridge.InputError, match=r"line 27: .*has no node q") as caught:
        bridge.run_script(write_script(tmp_path, code, prelude=""))
    result = caught.value.result
    assert result.calls.loc[:, "burn_in":"thin"].values.tolist() == [
        [4000, 2000, 2],
        [300, 2900, 3],
    ]
    # I(,) is censoring, so the posterior is gamma(1, 1 + limit); truncation would leave the prior.
    assert result.runs[0].draws["rate"].mean() == pytest.approx(1 / 4, abs=0.03)
    draws = read_draws(tmp_path / "coda.rds")
    assert draws.names == ("p",) and draws["p"].mean() == pytest.approx(4 / 12, abs=0.015)


def test_error_names_its_line_and_keeps_finished_calls(tmp_path, scedbridge):
    code = f"""tryCatch(stop("handled"), error = function(condition) message(condition))
    fail <- function() {{
      log("text")
    }}
    draws <- {SAMPLE}
    fail()"""
    process = scedbridge("run-script", write_script(tmp_path, code), "--out", "out")
    assert process.returncode == 2
    assert process.stderr.startswith("Error: analysis.R, line 3 (called from line 6): R stopped in")
    assert len(pd.read_csv(tmp_path / "out" / "calls.csv")) == 1
    assert bridge.load(tmp_path / "out" / "call-1").draws.names == ("a",)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x <- 1\ny <- ) 2", r"analysis.R, line 2: unexpected '\)'"),
        ("x <- 1\nf <- function() f()\nf()", r"line [23].*(infinite recursion|stack)"),
        ('\nsetwd("missing")', "line 2: .*cannot change working directory"),
        ("quit(status = 3)", "status 3"),
        ("for (i in 1:2) {\n  x <- i\n  log('a')\n}", r"line 3 \(called from line 1\)"),
        ('options(error = function() NULL)\nstop("fatal")', "line 2: R stopped: fatal"),
        ('setwd("C:/scratch")\nfile.remove(list.files())', "line 2: .*would delete"),
        ('setwd("C:/scratch")\nunlink("*")', "line 2: .*would delete"),
    ],
)
def test_failure_before_any_call_writes_nothing(tmp_path, code, expected):
    with pytest.raises(bridge.InputError, match=expected):
        bridge.run_script(write_script(tmp_path, code), out=tmp_path / "out")
    assert not (tmp_path / "out").exists() and (tmp_path / "prelude.R").exists()


def test_script_from_another_computer_runs_beside_its_files(tmp_path):
    (directory := tmp_path / "with space").mkdir()
    (directory / "values.csv").write_text("v\n7\n")
    (directory / "helper.R").write_text("increment <- function(x) x + 1")
    code = """rm(list = ls()); setwd("C:/Users/author/study") # café
    source("C:\\\\Users\\\\author\\\\helper.R"); windows(7, 7); plot(1)
    cat("", file = "own.txt"); unlink("own.txt")
    increment(read.csv("/Users/author/study/values.csv")$v)"""
    (path := directory / "analysis.R").write_bytes(code.replace("\n", "\r\n").encode("latin-1"))
    output = []
    result = bridge.run_script(path, on_output=output.append)
    assert "".join(output) == "[1] 8\n" and result.calls.empty and len(result.notes) == 4


@pytest.mark.parametrize("ending", ["", "stop('failed')"])
def test_replaced_directory_loses_no_file(tmp_path, ending):
    (tmp_path / "data").mkdir()
    names = ["results.csv", "data/raw.txt", ".RData", "results.original-1.csv", "kept.txt"]
    for name in names:
        (tmp_path / name).write_text(name)
    code = f"""setwd("C:/author"); write.csv(1, "results.csv"); save.image()
    file.rename("results.csv", "data/raw.txt"); {ending}"""
    with pytest.raises(bridge.InputError, match="original-2") if ending else nullcontext():
        assert len(bridge.run_script(write_script(tmp_path, code)).notes) == 4
    actual = {path.name: path.read_text() for path in tmp_path.rglob("*.original-*")}
    assert actual == {
        "results.original-1.csv": "results.original-1.csv",
        "results.original-2.csv": "results.csv",
        "raw.original-1.txt": "data/raw.txt",
        ".RData.original-1": ".RData",
    }


def test_directory_too_large_to_back_up_replaces_no_other(tmp_path):
    with (tmp_path / "large.bin").open("wb") as file:
        file.truncate(2 * 10**9)
    with pytest.raises(bridge.InputError, match=r"line 1.*cannot be backed up"):
        bridge.run_script(write_script(tmp_path, 'setwd("C:/author")'))


def test_script_written_for_the_project_root_starts_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scripts").mkdir()
    (script := tmp_path / "scripts" / "fit.R").write_text('readLines("values.txt")')
    assert choose_working_directory(script) == script.parent
    (tmp_path / "values.txt").touch()
    assert choose_working_directory(script) == tmp_path


def test_interrupt_keeps_finished_calls_and_ends_r(tmp_path):
    code = f'draws <- {SAMPLE}\nSys.sleep(0.1); cat("pid", Sys.getpid(), "\\n"); Sys.sleep(60)'
    command = [sys.executable, "-m", "bridge", "run-script", write_script(tmp_path, code)]
    with subprocess.Popen([*command, "--out", tmp_path / "out"], stdout=subprocess.PIPE) as process:
        r_pid = next(int(line.split()[1]) for line in process.stdout if line.startswith(b"pid"))
        r_process = psutil.Process(r_pid)
        while not any(tmp_path.glob(".out.partial/*/call-1")) and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert len(pd.read_csv(tmp_path / "out" / "calls.csv")) == 1
    assert not r_process.is_running() or r_process.status() == psutil.STATUS_ZOMBIE


def test_help_says_that_code_is_executed(scedbridge):
    assert "executes the script" in scedbridge("run-script", "--help").stdout


def test_missing_script_is_refused(tmp_path):
    with pytest.raises(bridge.InputError, match="absent.R"):
        bridge.run_script(tmp_path / "absent.R")
