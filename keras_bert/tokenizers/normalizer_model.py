"""Compiles a table of character replacements for tensorflow-text's FastBertNormalize op.

The op replaces characters and tracks offsets in a single pass, several times faster than core ops.
Its default table is not BERT's, and tensorflow-text has no builder for another, so this module
writes the model: a flatbuffer with a string pool of replacements, and a darts-clone trie from UTF-8
bytes to offsets in that pool. The format is stable, as every SavedModel with the op embeds it.
"""

import collections

import flatbuffers
import numpy as np

# A trie node is a block of 256 units. The unit for a byte holds that byte, a flag, and the XOR
# distance to the child's base. The child's value lies at that base, its children at base ^ byte.
_BLOCK = 256
_HAS_VALUE = 1 << 8
_DISTANCE_SHIFT = 10
_VALUE_UNIT = 1 << 31
# A value holds a flag, a position in the pool and a length.
_REPLACE = 1 << 30
_POSITION_SHIFT = 6
_DROP = _REPLACE

_CONTINUATIONS = range(0x80, 0xC0)


def compile_table(replacements: dict[str, str]) -> np.ndarray:
    """Returns the op's uint8 model for `replacements`, each of at most 63 bytes.

    The model also removes invalid UTF-8, as BERT's cleaning removes U+FFFD.
    """
    pool = bytearray()
    last_bytes: dict[bytes, dict[int, int]] = collections.defaultdict(dict)
    for character, replacement in sorted(replacements.items()):
        key, text = character.encode(), replacement.encode()
        position = len(pool) if text else 0
        last_bytes[key[:-1]][key[-1]] = _REPLACE | position << _POSITION_SHIFT | len(text)
        pool += text
    value_of_zero = last_bytes[b""].pop(0, 0)
    last_bytes[b""] |= dict.fromkeys([*_CONTINUATIONS, 0xC0, 0xC1, *range(0xF5, 0x100)], _DROP)

    builder = flatbuffers.Builder()
    trie = builder.CreateNumpyVector(_build_trie(last_bytes))
    pool_vector = builder.CreateByteVector(bytes(pool))
    builder.StartObject(4)
    builder.PrependUOffsetTRelativeSlot(1, trie, 0)
    builder.PrependInt32Slot(2, value_of_zero, 0)
    builder.PrependUOffsetTRelativeSlot(3, pool_vector, 0)
    builder.Finish(builder.EndObject())
    return np.frombuffer(builder.Output(), np.uint8)


def _build_trie(last_bytes: dict[bytes, dict[int, int]]) -> np.ndarray:
    """Returns the double array. `last_bytes` maps a prefix and a final byte to a value."""
    units = [0] * _BLOCK
    bases: dict[tuple[object, ...], int] = {}

    def add_node(prefix: bytes) -> int:
        values = last_bytes.get(prefix, {})
        children = {
            byte: add_node(prefix + bytes([byte])) for byte in _list_non_final_bytes(prefix)
        }
        content = (tuple(values.items()), tuple(children.items()))
        if content in bases:  # Most of Unicode is unchanged or dropped, and shares a few nodes.
            return bases[content]
        base = bases[content] = len(units)
        units.extend([0] * (_BLOCK if prefix else 2 * _BLOCK))
        units[base] = _VALUE_UNIT | _DROP  # Removes an incomplete byte sequence.
        for byte, value in values.items():
            # Below the root only continuation bytes occur, so other units can hold values.
            children[byte] = base + (byte - 0x40 if prefix else byte + _BLOCK)
            units[children[byte]] = _VALUE_UNIT | value
        for byte, child in children.items():
            units[base + byte] = ((base + byte) ^ child) << _DISTANCE_SHIFT | _HAS_VALUE | byte
        return base

    units[0] = add_node(b"") << _DISTANCE_SHIFT
    return np.array(units, np.uint32)


def _list_non_final_bytes(prefix: bytes) -> range:
    """Returns the UTF-8 bytes that may follow `prefix` without ending the character."""
    if not prefix:
        return range(0xC2, 0xF5)
    length = 2 if prefix[0] < 0xE0 else 3 if prefix[0] < 0xF0 else 4
    return _CONTINUATIONS if len(prefix) + 1 < length else range(0)
