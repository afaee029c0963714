import shutil

import pytest

from tests.compatibility.stored_project import FIXTURE_DIRECTORY


@pytest.fixture(autouse=True)
def stored_project(tmp_path, monkeypatch):
    """Copy the fixture and make the copy the working directory.

    The API keys are unset, so a request to a provider fails before it opens a connection.
    """
    for variable in ("GEMINI_API_KEY", "GOOGLE_API_KEY", "OPENAI_API_KEY", "FAKE_API_KEY"):
        monkeypatch.delenv(variable, raising=False)
    project_directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "project")
    monkeypatch.chdir(project_directory)
    return project_directory
