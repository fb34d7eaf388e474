"""One JSON object per line, on standard error."""

import logging
import sys

import structlog

_DEBUG_VERBOSITY = 5


def configure_logs(verbosity: int) -> None:
    level = logging.DEBUG if verbosity >= _DEBUG_VERBOSITY else logging.INFO if verbosity else logging.WARNING
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
