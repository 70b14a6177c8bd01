"""The request type of error detection, shared by the command line, the Python API and the server."""

from torsor.inference.requests import Count, Name, Request


class DetectErrorsRequest(Request):
    """The arguments of `Model.detect_errors`."""

    relation: Name | None = None
    top: Count = 100
