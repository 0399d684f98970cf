"""Reads the device's clock from within command buffers."""

from fractions import Fraction
from typing import Any

from gpurt.backends.vulkan.context import Context
from gpurt.backends.vulkan.driver import Owner, call, ffi, vk
from gpurt.errors import DeviceError


class Timestamps(Owner):
    def __init__(self, context: Context, count: int) -> None:
        super().__init__(context.device)
        self._adapter, self._count = context.adapter, count
        if not self._adapter.timestamp_bits:
            raise DeviceError(f"{self._adapter.name} has no clock for timing kernels")
        self._pool = self.create(
            "QueryPool", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=count
        )

    def write(self, commands: Any, slot: int) -> None:
        """Of when all earlier commands have ended. Slot 0 comes first, and clears the others."""
        if slot == 0:
            call("vkCmdResetQueryPool", commands, self._pool, 0, self._count)
        stage = vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        call("vkCmdWriteTimestamp", commands, stage, self._pool, slot)

    def nanoseconds(self) -> list[int]:
        ticks = ffi.new("uint64_t[]", self._count)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        layout = (ffi.sizeof(ticks), ticks, ffi.sizeof("uint64_t"), flags)
        call("vkGetQueryPoolResults", self.device, self._pool, 0, self._count, *layout)
        # A float cannot hold such counts to the nanosecond.
        period, wrap = Fraction(self._adapter.limits.timestampPeriod), self._adapter.timestamp_bits
        unwrapped = (ticks[0] + (tick - ticks[0]) % (1 << wrap) for tick in ticks)
        return [tick * period.numerator // period.denominator for tick in unwrapped]
