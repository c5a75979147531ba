"""`tokext ui`."""

import os
import signal
import socket
import sys

from tokext_assets.commands.init import TEMPLATES
from tokext_assets.config.project import Project
from tokext_assets.defs.instance import home_for_dagster, open_instance
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import log


def ui(project: Project, port: int) -> None:
    """This process becomes Dagster's."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise UserError(
            f"port {port} cannot be used ({os.strerror(error.errno or 0)}). Give another with --port."
        ) from error
    open_instance(project).dispose()
    homes = {"DAGSTER_HOME": home_for_dagster(project), "TOKEXT_HOME": project.home, "TOKEXT_PROJECT": project.root}
    log.info("The UI will be at http://127.0.0.1:%d; Ctrl-C stops it.", port)
    serve = ["dev", "--workspace", str(TEMPLATES / "workspace.yaml"), "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {name: str(folder) for name, folder in homes.items()}
    # A background job inherits an ignored SIGINT, and Dagster then ignores SIGTERM too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execve(sys.executable, [sys.executable, "-m", "dagster", *serve], environment)
