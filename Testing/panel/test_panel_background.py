"""Jobs run in a worker thread, and user actions during a job are safe."""

import threading
from types import SimpleNamespace

import pytest

import tumorseg.analysis.liver
from support.mrml import snapshot_scene
from support.panel_cases import create_liver_case


@pytest.fixture
def paused_job(monkeypatch, desktop, panel, user, ct):
    """A run on a drawn line, paused inside the segmentation until ``resume_event`` is set."""
    job = SimpleNamespace(paused_event=threading.Event(), resume_event=threading.Event(), threads=set())
    segment = tumorseg.analysis.liver.segment_liver

    def pause_and_segment(*arguments, progress, **options):
        job.threads.add(threading.current_thread())
        progress(0.5, "Paused")
        job.paused_event.set()
        assert job.resume_event.wait(60)
        return segment(*arguments, progress=progress, **options)

    monkeypatch.setattr(tumorseg.analysis.liver, "segment_liver", pause_and_segment)
    user.wait_until_idle()
    job.initial_item_count = snapshot_scene(desktop.scene)[0]
    user.draw_markup(panel.liver.placer.ui.lineButton, *create_liver_case().get_diameter_ends(1), wait=False)
    desktop.wait_until_idle(lambda: panel.session.runner.is_busy and not job.paused_event.is_set())
    assert job.paused_event.is_set(), user.message
    yield job
    job.resume_event.set()


def test_scene_is_modified_only_on_main_thread(desktop, panel, user, paused_job):
    calling_threads = set()
    tag = desktop.scene.AddObserver("AnyEvent", lambda *_: calling_threads.add(threading.current_thread()))
    paused_job.resume_event.set()
    user.wait_until_idle()
    desktop.scene.RemoveObserver(tag)
    assert calling_threads == {threading.main_thread()}
    assert threading.main_thread() not in paused_job.threads
    assert len(panel.liver.result.lesions) == 1


def test_progress_bar_is_shown_during_job(panel, user, paused_job):
    bar = panel.session.status.progressBar
    assert (bar.visible, bar.format, bar.value) == (True, "Paused", 50)
    paused_job.resume_event.set()
    user.wait_until_idle()
    assert not bar.visible


def test_prompt_placed_during_job_is_queued(panel, user, paused_job):
    user.draw_markup(panel.liver.placer.ui.lineButton, *create_liver_case().get_diameter_ends(2), wait=False)
    paused_job.resume_event.set()
    user.wait_until_idle()
    assert [lesion.status for lesion in panel.liver.result.lesions] == ["ok", "ok"]


def test_cancelled_job_leaves_scene_unchanged(desktop, panel, user, paused_job):
    user.draw_markup(panel.liver.placer.ui.lineButton, *create_liver_case().get_diameter_ends(2), wait=False)
    user.click_button(panel.session.status.cancelButton, wait=False)
    paused_job.resume_event.set()
    user.wait_until_idle()
    assert user.message == "Cancelled."
    assert snapshot_scene(desktop.scene)[0] == paused_job.initial_item_count
    user.draw_markup(panel.liver.placer.ui.lineButton, *create_liver_case().get_diameter_ends(1))
    assert len(panel.liver.result.lesions) == 1


@pytest.mark.parametrize("event", ["scene closed", "image deleted"])
def test_job_writes_nothing_after_input_is_removed(desktop, panel, user, paused_job, ct, event):
    desktop.scene.Clear() if event == "scene closed" else desktop.scene.RemoveNode(ct)
    paused_job.resume_event.set()
    user.wait_until_idle()
    for class_name in ("vtkMRMLSegmentationNode", "vtkMRMLTableNode", "vtkMRMLMarkupsNode"):
        assert not desktop.scene.GetNumberOfNodesByClass(class_name)
    assert user.message


def test_cleanup_ends_worker_thread(desktop, paused_job):
    paused_job.resume_event.set()
    desktop.widget.cleanup()
    assert not any(thread.is_alive() for thread in paused_job.threads)
    desktop.wait_until_idle()
    assert not desktop.scene.GetNumberOfNodesByClass("vtkMRMLSegmentationNode")


def test_unexpected_error_is_shown_and_logged(panel, user, caplog):
    panel.session.submit_job("Failing", lambda: SimpleNamespace(compute=lambda progress: 1 / 0, write=print))
    user.wait_until_idle()
    assert "ZeroDivisionError" in user.message
    assert caplog.records[-1].exc_info[0] is ZeroDivisionError
    caplog.clear()


def test_host_raises_observer_exception(desktop, ct):
    ct.AddObserver("ModifiedEvent", lambda *event: 1 / 0)
    ct.Modified()
    ct.RemoveObservers("ModifiedEvent")
    with pytest.raises(ZeroDivisionError):
        desktop.wait_until_idle()
