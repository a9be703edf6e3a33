"""Run inside gdb: prints, as JSON, the layouts and prototypes that gdb reads for the names in TYPES and FUNCTIONS."""

import json
import os

import gdb


def members(ty, prefix, start, found):
    for field in ty.fields():
        # Static members and virtual bases have no place.
        if getattr(field, "bitpos", None) is None:
            continue
        inner, bit = field.type.strip_typedefs(), start + field.bitpos
        has_members = inner.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION)
        if field.is_base_class or not field.name:
            if has_members:
                members(inner, prefix, bit, found)
            continue
        # gdb gives `nullptr_t` no size, and the ABI gives it that of a pointer.
        size = gdb.lookup_type("void").pointer().sizeof if inner.name == "decltype(nullptr)" else inner.sizeof
        found.append([prefix + field.name, bit, field.bitsize or size * 8])
        if has_members:
            members(inner, f"{prefix}{field.name}.", bit, found)
    return found


def layout(name):
    for spelling in (name, f"struct {name}", f"union {name}"):
        try:
            ty = gdb.lookup_type(spelling).strip_typedefs()
        except gdb.error:
            continue
        return {"size": ty.sizeof, "members": members(ty, "", 0, [])}
    return None


def passed_as(ty):
    ty = ty.strip_typedefs()
    if ty.code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        return "pointer"
    if ty.code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR, gdb.TYPE_CODE_ENUM):
        return f"{'' if ty.is_signed else 'u'}int{ty.sizeof * 8}_t"
    if ty.code == gdb.TYPE_CODE_FLT and ty.sizeof <= 8:
        return {4: "float", 8: "double"}[ty.sizeof]
    return {gdb.TYPE_CODE_VOID: "void", gdb.TYPE_CODE_BOOL: "_Bool"}.get(ty.code, "other")


def prototype(symbol):
    address = int(gdb.parse_and_eval(f"&'{symbol}'").cast(gdb.lookup_type("long")))
    block = gdb.block_for_pc(address)
    while block and not block.superblock.is_static:
        block = block.superblock
    if not block or not block.function:
        return None
    ty = block.function.type
    return [passed_as(part) for part in [ty.target(), *(field.type for field in ty.fields())]]


types, functions = (os.environ.get(name, "").split() for name in ("TYPES", "FUNCTIONS"))
print(json.dumps({"types": [layout(name) for name in types], "functions": [prototype(name) for name in functions]}))
