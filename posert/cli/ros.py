"""pose-ros"""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from posert.cli.command import EXISTING, HELP, guarded, runtime_options
from posert.errors import InputError


class _RosCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args[: args.index("--ros-args")] if "--ros-args" in args else args)


@click.command(cls=_RosCommand, context_settings=HELP)
@click.argument("model", type=EXISTING, required=False)
@click.option("--rectified", is_flag=True, help="The images are rectified, so use camera_info's projection matrix.")
@click.option("--base-frame", help="A TF frame that is at rest. Follow a moving camera in it, and publish in it.")
@runtime_options
@guarded
def main(model: Path | None, rectified: bool, base_frame: str | None, **runtime: Any) -> None:
    """Run a ROS 2 node that tracks a model's objects.

    \b
    Example: pose-ros drill.pose --ros-args -r image:=/camera/image_raw -r camera_info:=/camera/camera_info
    """
    try:
        import rclpy
        from rclpy.executors import ExternalShutdownException

        from posert.ros.node import PoseNode
    except ImportError as error:
        raise InputError(
            f"{error}. Source your ROS 2 set-up file, in a venv made with --system-site-packages."
        ) from error
    from posert.runtime.estimator import PoseEstimator

    with PoseEstimator(model, **runtime) as estimator:
        if not (estimator.can_detect and estimator.bounds_m):
            raise InputError("The node publishes positions, so it needs a model trained from meshes, with a detector.")
        rclpy.init(args=sys.argv)
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            rclpy.spin(PoseNode(estimator, rectified=rectified, base_frame=base_frame))
        rclpy.try_shutdown()
