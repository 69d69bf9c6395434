"""d6: 32 weights in 26 bytes. An f16 scale, 16 bytes of low nibbles, and 8 of high pairs of bits."""

import struct
import sys


def encode(weights: tuple[float, ...]) -> bytes:
    scale = struct.unpack("<e", struct.pack("<e", min(max(map(abs, weights)) / 31, 65504)))[0]
    codes = [min(max(round(weight / scale) + 32, 0), 63) if scale else 32 for weight in weights]
    low = sum((code & 15) << 4 * place for place, code in enumerate(codes))
    high = sum((code >> 4) << 2 * place for place, code in enumerate(codes))
    return struct.pack("<e", scale) + low.to_bytes(16, "little") + high.to_bytes(8, "little")


def decode(block: tuple[float, bytes, bytes]) -> bytes:
    scale, low, high = block[0], int.from_bytes(block[1], "little"), int.from_bytes(block[2], "little")
    return struct.pack("<32f", *(scale * ((low >> 4 * i & 15 | (high >> 2 * i & 3) << 4) - 32) for i in range(32)))


data = sys.stdin.buffer.read()
if sys.argv[-1] == "encode":
    sys.stdout.buffer.writelines(map(encode, struct.iter_unpack("<32f", data)))
else:
    sys.stdout.buffer.writelines(map(decode, struct.iter_unpack("<e16s8s", data)))
