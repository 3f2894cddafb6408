"""Events outlive the process that emitted them, however it was started and ended."""

import pytest

EMIT_ONCE = """
    from keelwatch import Monitor
    monitor = Monitor(agent_id="bot")
    monitor.emit("q", "r")
"""


def test_one_event_just_before_exit_arrives(app, receiver):
    assert app(EMIT_ONCE).stderr == ""
    assert receiver.requests_said == ["q"]


def test_an_event_arrives_when_its_monitor_is_dropped_and_the_app_crashes(app, receiver):
    app('from keelwatch import Monitor; Monitor(agent_id="bot").emit("q", "r"); 1 / 0', status=1)
    assert receiver.requests_said == ["q"]


def test_with_the_server_down_the_next_process_sends_it(app, receiver):
    receiver.stop()
    assert "for the next process" in app(EMIT_ONCE).stderr
    receiver.start()
    app("from keelwatch import Monitor; monitor = Monitor()")
    assert receiver.requests_said == ["q"]


def test_a_server_that_hangs_does_not_keep_the_process_alive(app, receiver, monitors):
    receiver.open.clear()
    app(
        EMIT_ONCE
        + "    from keelwatch.producers.sdk import exits, transports; exits.AT_EXIT, transports.TIMEOUT = 1, 600"
    )
    receiver.open.set()
    assert monitors().flush()
    assert receiver.requests_said == ["q"]


def test_what_was_spooled_survives_sigkill_and_frees_its_locks(app, receiver, monitors):
    receiver.fail_with = 503
    wait_then_die = """
    import os
    while not monitor._sender._spooled:
        monitor.flush(0.01)
    with monitor._sender._spool.folder.lock("send.lock", 30):
        os.kill(os.getpid(), 9)
    """
    app(EMIT_ONCE + wait_then_die, status=-9)
    receiver.fail_with = None
    assert monitors().flush()
    assert receiver.requests_said == ["q"]


def test_an_event_from_a_later_exit_handler_is_spooled(app, receiver, monitors):
    app("""
        import atexit
        atexit.register(lambda: monitor.emit("last", "r"))
        from keelwatch import Monitor
        monitor = Monitor(agent_id="bot")
        monitor.emit("first", "r")
    """)
    assert monitors().flush()
    assert receiver.requests_said == ["first", "last"]


def test_after_a_fork_each_event_arrives_once(app, receiver):
    app("""
        import os, sys
        from keelwatch import Monitor
        monitor = Monitor(agent_id="bot")
        for n in range(4):
            monitor.emit(f"parent {n}", "r")
            if n == 1:
                assert monitor.flush()
            if (child := os.fork()) == 0:
                monitor.emit(f"child {n}", "r")
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
    """)
    assert sorted(receiver.requests_said) == [f"{who} {n}" for who in ("child", "parent") for n in range(4)]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_children_flush_when_they_end(app, receiver, method):
    source = """
        import multiprocessing, sys
        from keelwatch import Monitor
        monitor = Monitor(agent_id="bot")

        def work(n):
            monitor.emit(str(n), "r")

        if __name__ == "__main__":
            pool = multiprocessing.get_context(sys.argv[1]).Pool(2)
            pool.map(work, range(6))
            pool.close()
            pool.join()
    """
    app(source, method)
    assert sorted(receiver.requests_said) == list("012345")


def test_a_child_that_imports_the_sdk_itself_flushes_too(app, receiver):
    app("""
        import multiprocessing

        def work():
            global monitor
            from keelwatch import Monitor
            monitor = Monitor(agent_id="bot")
            monitor.emit("q", "r")

        multiprocessing.get_context("fork").Process(target=work).start()
    """)
    assert receiver.requests_said == ["q"]


def test_a_forked_child_keeps_its_status_current_before_its_first_call(app, receiver):
    receiver.quarantined["bot"] = "Drifted."
    done = app("""
        import os, time
        from keelwatch import Monitor
        monitor = Monitor(agent_id="bot")
        status = monitor.status(30)
        if os.fork() == 0:
            status.quarantine = None
            while not status.quarantine:
                time.sleep(0.01)
            print(status.quarantine["reason"])
        else:
            os.wait()
    """)
    assert done.stdout == "Drifted.\n"
