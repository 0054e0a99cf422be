"""What branches and loops hand on for nothing is dropped."""

from passes.texts import assert_keeps, assert_rewrites

from tensorweld.ir.graph.signature import Interface
from tensorweld.ir.text.parser import parse_graph
from tensorweld.passes.prune import prune

HEAD = "fn(%p: bool[], %x: f32[n], %y: f32[n], %k: i64[])"
LOOP = "counter=i, limit=n, defines=()"
CHECK = 'check condition=m >= 1, error="ShapeError", message=()'


def test_a_graph_without_regions_is_returned_itself():
    assert prune(graph := parse_graph(f"{HEAD} {{ return %x }}")) is graph


def test_dead_and_unchanged_values_are_not_carried():
    assert_rewrites(
        prune,
        f"""{HEAD} {{
          %go, %a, %b, %c, %d = loop %p, %x, %y, %x, %y, {LOOP} fn(
              %q: bool[], %u: f32[n], %v: f32[n], %w: f32[n], %z: f32[n]) {{
            %sum = add %u, %v
            %dead = multiply %z, %u
            return %q, %sum, %v, %dead, %w
          }}
          return %a, %b
        }}""".replace("%q", "%0").replace("%u", "%1"),
        f"""{HEAD} {{
          %go, %a = loop %p, %x, {LOOP} fn(%0: bool[], %1: f32[n]) {{ %sum = add %1, %y; return %0, %sum }}
          return %a, %y
        }}""",
    )


def test_what_reaches_a_result_the_flag_or_an_effect_in_a_later_iteration_stays():
    assert_keeps(
        prune,
        f"""{HEAD} {{
          %go, %a, %b, %c, %d = loop %p, %x, %y, %k, %k, {LOOP} fn(
              %q: bool[], %u: f32[n], %v: f32[n], %w: i64[], %z: i64[]) {{
            %more = less %w, %k
            %next = add %w, %k
            python_call %z, label="print", number=0, types=()
            return %more, %v, %u, %next, %w
          }}
          return %a
        }}""",
    )


def test_a_value_that_nested_regions_leave_alone_is_captured():
    assert_rewrites(
        prune,
        f"""{HEAD} {{
          %go, %a = loop %p, %x, {LOOP} fn(%q: bool[], %u: f32[n]) {{
            %b, %dead = cond %q {{ return %u, %y }} {{
              %on, %c = loop %p, %u, counter=j, limit=None, defines=() fn(%r: bool[], %v: f32[n]) {{ return %r, %v }}
              return %c, %x
            }}
            return %q, %b
          }}
          return %a
        }}""",
        f"{HEAD} {{ return %x }}",
    )


def test_a_result_whose_size_is_used_stays_and_is_renumbered():
    assert_rewrites(
        prune,
        f"""{HEAD} {{
          %e = concat %x, %y, axis=0
          %a, %b = cond %p, defines=((0, 0, dead), (1, 0, m)) {{ return %x, %y }} {{ return %e, %e }}
          %size = size size=m
          return %size
        }}""",
        f"""{HEAD} {{
          %e = concat %x, %y, axis=0
          %b = cond %p, defines=((0, 0, m),) {{ return %y }} {{ return %e }}
          %size = size size=m
          return %size
        }}""",
    )


def test_a_carried_size_stays_only_for_its_check():
    text = f"""{HEAD} {{
      %go, %a = loop %p, %k, {LOOP} fn(%q: bool[], %u: i64[]) {{
        define_size %u, symbol=m
        CHECK
        %next = add %u, %k
        return %q, %next
      }}
      return %x
    }}"""
    assert_keeps(prune, text.replace("CHECK", CHECK))
    assert_rewrites(prune, text.replace("CHECK", ""), f"{HEAD} {{ return %x }}")


def test_a_check_does_not_become_a_guard():
    text = f"{HEAD} {{ %a = cond %p {{ return %k }} {{ return %k }}; define_size %a, symbol=m; {CHECK}; return %x }}"
    assert Interface.of(prune(parse_graph(text))).guards == ()
