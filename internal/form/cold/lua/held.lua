-- KEYS: a stream. Reply: the oldest entry that a group still needs and that group, or nothing.
return {heldFrom(KEYS[1])}
