from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Envelope(_message.Message):
    __slots__ = ("claim",)
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    claim: Claim
    def __init__(self, claim: _Optional[_Union[Claim, _Mapping]] = ...) -> None: ...

class Claim(_message.Message):
    __slots__ = ("spec", "status")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    spec: Spec
    status: Status
    def __init__(self, spec: _Optional[_Union[Spec, _Mapping]] = ..., status: _Optional[_Union[Status, _Mapping]] = ...) -> None: ...

class Spec(_message.Message):
    __slots__ = ("devices",)
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: Wanted
    def __init__(self, devices: _Optional[_Union[Wanted, _Mapping]] = ...) -> None: ...

class Wanted(_message.Message):
    __slots__ = ("config",)
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    config: _containers.RepeatedCompositeFieldContainer[WantedConfig]
    def __init__(self, config: _Optional[_Iterable[_Union[WantedConfig, _Mapping]]] = ...) -> None: ...

class WantedConfig(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: Config
    def __init__(self, content: _Optional[_Union[Config, _Mapping]] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("allocation", "devices")
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    allocation: Allocation
    devices: _containers.RepeatedCompositeFieldContainer[Device]
    def __init__(self, allocation: _Optional[_Union[Allocation, _Mapping]] = ..., devices: _Optional[_Iterable[_Union[Device, _Mapping]]] = ...) -> None: ...

class Allocation(_message.Message):
    __slots__ = ("devices",)
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: Allocated
    def __init__(self, devices: _Optional[_Union[Allocated, _Mapping]] = ...) -> None: ...

class Allocated(_message.Message):
    __slots__ = ("config",)
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    config: _containers.RepeatedCompositeFieldContainer[AllocatedConfig]
    def __init__(self, config: _Optional[_Iterable[_Union[AllocatedConfig, _Mapping]]] = ...) -> None: ...

class AllocatedConfig(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: Config
    def __init__(self, content: _Optional[_Union[Config, _Mapping]] = ...) -> None: ...

class Config(_message.Message):
    __slots__ = ("opaque",)
    OPAQUE_FIELD_NUMBER: _ClassVar[int]
    opaque: Opaque
    def __init__(self, opaque: _Optional[_Union[Opaque, _Mapping]] = ...) -> None: ...

class Opaque(_message.Message):
    __slots__ = ("parameters",)
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    parameters: Json
    def __init__(self, parameters: _Optional[_Union[Json, _Mapping]] = ...) -> None: ...

class Device(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: Json
    def __init__(self, data: _Optional[_Union[Json, _Mapping]] = ...) -> None: ...

class Json(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: bytes
    def __init__(self, text: _Optional[bytes] = ...) -> None: ...
