"""The same numbers from any thread or process, and no trace left in it."""

import json
import multiprocessing
import pickle
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import bayesreg as br
import bayesreg_kernels
from bayesreg_kernels import threads
from tests.support.fresh_process import run
from tests.support.wards import MODELS, REGRESSIONS, numbers, table

ALL = MODELS | REGRESSIONS | {"terms": br.BayesLogit("events ~ bs(x, df=3) + C(answer)", trials="size")}


def answers(name):
    results = ALL[name].fit(table())
    return np.r_[numbers(results), results.predictive(table().head(3)).quantile(0.9)]


@pytest.fixture(scope="module")
def expected():
    return np.concatenate([answers(name) for name in ALL])


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (br.HierBetaBinomial("events", trials="size"), 20_000),
        (br.PoissonGamma("events", exposure="years", pooling="partial"), 20_000),
        (br.EmpiricalBayesNormal("y", se="se", prior="scale-mixture"), 100_000),
        (br.HierNormal("y", se="se"), 100_000),
        (br.BayesLogit("events ~ x + y + years", trials="size"), 40_000),
    ],
    ids=lambda value: type(value).__name__,
)
def test_one_thread_or_two(model, rows, monkeypatch):
    data, started, found = table(rows).assign(years=np.linspace(1, 2, rows)), [], []
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    for count in (1, 2):
        with br.max_threads(count):
            results = model.fit(data)
            table_of = results if isinstance(model, br.BayesLogit) else results.groups
            found.append(np.r_[numbers(results), table_of.quantile(0.1)])
        assert bool(started) == (count == 2)
    assert_array_equal(*found)


def test_from_several_python_threads(expected):
    before = threadpool_info(), threading.active_count()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(answers, [*ALL, *ALL]))
        shared = MODELS["proportions"].fit(table())
        texts = set(pool.map(lambda _: shared.summary().as_text(), range(4)))
    assert_array_equal(np.concatenate(found), np.tile(expected, 2))
    assert len(texts) == 1
    assert (threadpool_info(), threading.active_count()) == before


@pytest.mark.filterwarnings("ignore:.*fork:")  # Polars and Python both warn of other libraries' threads
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_in_a_child_process(method, expected):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert_array_equal(np.concatenate(list(pool.map(answers, ALL, timeout=600))), expected)


def test_under_joblib_and_back():
    fits = joblib.Parallel(n_jobs=2)(joblib.delayed(model.fit)(table()) for model in MODELS.values())
    for results, model in zip(fits, MODELS.values(), strict=True):
        assert_array_equal(numbers(results), numbers(model.fit(table())))


def test_pickles_predict_in_a_fresh_process_which_is_left_as_it_was(tmp_path):
    fits = [model.fit(table()) for model in ALL.values()]
    for results in fits[::2]:
        results.summary()  # what is cached must pickle too
    (tmp_path / "fits").write_bytes(pickle.dumps((fits, table())))
    run(
        """
        import os, pathlib, pickle, random, sys, warnings
        import numpy as np, pandas as pd, threadpoolctl
        import numba, scipy.linalg, scipy.sparse, statsmodels.iolib  # what they set as they load is theirs

        def state():
            options = [pd.get_option(name) for name in ("display.precision", "display.max_rows")]
            blas = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            # Libraries add filters for their own categories as they load.
            filters = [f for f in warnings.filters if f[2].__module__ == "builtins" or "bayes" in str(f)]
            generators = pickle.dumps(np.random.get_state()), random.getstate()
            ours = dict(errors=np.geterr(), printing=np.get_printoptions(), options=options, blas=blas)
            return dict(os.environ, filters=filters, generators=generators, **ours)

        warnings.simplefilter("error")
        np.seterr(all="raise")
        before = state()
        fits, data = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
        found = [np.ravel(fit.predict(data)) for fit in fits]
        for fit in fits:
            fit.update(data).summary().as_text()
            fit.model.fit(data).sample(5)
        after = state()
        assert before == after, [name for name in before | after if before.get(name) != after.get(name)]
        np.save(sys.argv[2], np.concatenate(found))
        """,
        tmp_path / "fits",
        tmp_path / "found.npy",
    )
    predictions = np.concatenate([np.ravel(results.predict(table())) for results in fits])
    assert_array_equal(np.load(tmp_path / "found.npy"), predictions)


def test_closed_forms_compile_nothing_and_polars_needs_no_pyarrow(tmp_path):
    printed = run(
        """
        import datetime, sys
        sys.modules["pyarrow"] = None
        import bayesreg as br, polars as pl
        from tests.support.wards import MODELS, WARDS, table
        from numba.core.event import install_recorder

        data = pl.DataFrame(table().to_dict("list")).cast({"ward": pl.Enum([*WARDS[::-1], "oak"])})
        data = data.with_columns(pl.col("answer").cast(pl.Categorical), day=datetime.date(2020, 1, 1))
        with install_recorder("numba:compile") as compiled:
            for model in (
                MODELS["shares"],
                br.HierBetaBinomial("events", trials="size", group=["day", "answer"], pooling="none"),
                br.HierNormal("y", group="ward", sigma=1, tau=2),
                br.EmpiricalBayesNormal("y", se="se", tau=1),
                MODELS["rates"],
            ):
                model.fit(data).summary().as_text()
        assert not compiled.buffer, compiled.buffer[0][1].data
        print(MODELS["rates"].fit(data).params.to_json(double_precision=15))
        """,
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    means = MODELS["rates"].fit(table()).params[::-1]
    assert list(json.loads(printed).items()) == [
        (label, pytest.approx(mean)) for label, mean in [*means.items(), ("oak", 0.5)]
    ]


CALLEE = "from bayesreg_kernels.jit import formula\n@formula\ndef scaled(x):\n    return {} * x\n"
CALLER = """
from bayesreg_kernels.callee import scaled
from bayesreg_kernels.jit import kernel
@kernel
def entry(x):
    return scaled(x)
"""
CALL = "from bayesreg_kernels.caller import entry; print(entry(1), len(entry.compiled.stats.cache_hits))"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A copy of the kernels, with one more that calls a formula in another file."""
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    package = tmp_path / "bayesreg_kernels"
    shutil.copytree(Path(bayesreg_kernels.__file__).parent, package, ignore=shutil.ignore_patterns("__pyc*"))
    (package / "callee.py").write_text(CALLEE.format(2))
    (package / "caller.py").write_text(CALLER)
    return package


def test_an_upgrade_is_not_hidden_by_a_warm_cache(installed):
    assert run(CALL, path=[installed.parent]) == "2 0"
    assert run(CALL, path=[installed.parent]) == "2 1"
    (installed / "callee.py").write_text(CALLEE.format(30))
    assert run(CALL, path=[installed.parent]) == "30 0"


def test_with_nowhere_to_write(installed):
    # Even root can make no folder where a file stands.
    (blocked := installed / "__pycache__").touch()
    code = CALL + "; import bayesreg; assert entry.compiled.stats.cache_path is None"
    assert run(code, path=[installed.parent], HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "2 0"


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.slow
def test_a_damaged_cache_is_rebuilt(installed, pattern):
    assert run(CALL, path=[installed.parent]) == "2 0"
    (path,) = installed.rglob(pattern)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert [run(CALL, path=[installed.parent]) for _ in range(2)] == ["2 0", "2 1"]


def test_a_full_disk_stops_nothing(installed):
    pytest.importorskip("resource")
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    assert run(full + CALL, path=[installed.parent], PYTHONDONTWRITEBYTECODE="1") == "2 0"
    assert not list(installed.rglob("*.nbc"))


def test_overlapping_calls_give_blas_back_its_threads():
    code = """
        import threading, threadpoolctl
        from concurrent.futures import ThreadPoolExecutor
        from bayesreg_kernels.threads import numerical

        count = lambda: max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        entered, leave = ([threading.Event() for _ in range(2)] for _ in range(2))
        job = numerical(lambda at: (entered[at].set(), leave[at].wait(), count())[2])
        before, jobs = count(), []
        with ThreadPoolExecutor(2) as pool:
            for at in range(2):
                jobs.append(pool.submit(job, at))
                entered[at].wait()
            for at in range(2):
                leave[at].set()
                assert jobs[at].result() == 1
            assert count() == before
            with threadpoolctl.threadpool_limits(1):  # no thread of the pool still owns the count
                assert count() == 1
        """
    run(code, OPENBLAS_NUM_THREADS="2")


def test_a_fit_in_a_thread_that_outlives_the_script():
    printed = run(
        """
        import threading
        import bayesreg as br
        from tests.support.wards import table

        def job():
            threading.main_thread().join()
            with br.max_threads(2):
                results = br.HierBetaBinomial("events", trials="size").fit(table(20_000))
                print(len(results.groups.summary_frame()), "Results" in results.summary().as_text())
                print(br.BayesLogit("events ~ x + y", trials="size").fit(table(5_000)).nobs)

        threading.Thread(target=job).start()
        """
    )
    assert printed.split() == ["20000", "True", "5000"]


def test_the_first_error_of_shared_work_is_raised():
    with br.max_threads(2), pytest.raises(IndexError):
        threads.in_threads(lambda at: [1, 2][at], [0, 1, 2, "a"])
