"""Chat templates give what Jinja gives as Hugging Face sets it up, and can do nothing else."""

import json
import sys

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from flatlite import ArgumentError, ModelError
from flatlite.generation import template
from flatlite.schema.language_model import LanguageSpec

MESSAGES = [
    {"role": "system", "content": " Be <b>brief</b> & {{ kind }} "},
    {"role": "user", "content": "Où?\r\n"},
    {"role": "assistant", "content": "<think>hm</think>\n\nLà"},
]
IDIOMS = """{{- bos_token }}
{% set ns = namespace(last=-1) %}
{% for m in messages[::-1] %}
    {% if m.role == 'user' and m.content is string and not m.content.startswith(('<tool', '[')) %}
        {% set ns.last = messages|length - 1 - loop.index0 %}{% break %}
    {% endif %}
{% endfor %}
{%- macro turn(m) -%} <{{ m['role'].title() }}>{{ m.content.split('</think>')[-1].lstrip('\\n') | trim }}
{%- endmacro %}
{% for m in messages if m.get('tool_calls') is none %}
    {{ turn(m) + eos_token ~ ns.last }}{{ m | tojson }}{{ m.items() | list | tojson(indent=2) }}{{ 'x' if 'name' in m }}
{% endfor %}
{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join(', ') }}
{% if tools or enable_thinking is defined %}tools{% elif add_generation_prompt %}<go>{% endif %}
"""


def rendered(source):
    return template.render(LanguageSpec(template=source, variables={"bos_token": "<s>", "eos_token": "</s>"}), MESSAGES)


def test_the_idioms_of_chat_templates_give_jinja_s_text():
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = lambda value, **layout: json.dumps(value, ensure_ascii=False, **layout)
    variables = {"messages": MESSAGES, "add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>"}
    assert rendered(IDIOMS) == rendered(IDIOMS.replace("\n", "\r\n")) == jinja.from_string(IDIOMS).render(variables)
    assert rendered("a {%- generation %}b{% endgeneration -%} c{{ strftime_now('%Y') | length }}") == "abc4"


def test_a_template_may_refuse_the_messages():
    with pytest.raises(ArgumentError, match="refuses these messages: no system role"):
        rendered("{{ raise_exception('no system role') }}")


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{% for %}", "syntax error"),
        ("{% include 'pyproject.toml' %}", "not found"),
        ("{{ raise_exception.__globals__.sys }}", "undefined"),
        ("{{ messages.__class__.mro }}", "undefined"),
        ("{{ raise_exception['__globals__']['sys'] }}", "undefined"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "over 10,000,000 steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ 'x' * 2000000 }}", "wrote 2,000,000 characters"),
    ],
)
def test_a_template_is_confined(source, problem):
    with pytest.raises(ModelError, match=f"the chat template failed: .*{problem}"):
        rendered(source)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux bounds a process's memory")
def test_its_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(template, "MAX_MEMORY", 2**27)
    with pytest.raises(ModelError, match=r"ran out of memory \(128 MiB\)"):
        rendered("{% set n = namespace(s='x') %}{% for _ in range(29) %}{% set n.s = n.s ~ n.s %}{% endfor %}")


def test_its_time_is_bounded(monkeypatch):
    monkeypatch.setattr(template, "MAX_SECONDS", 1)
    with pytest.raises(ModelError, match="stopped after 1 seconds"):
        rendered(
            "{% set s = 'x' * 9999999 %}{% for _ in range(99999) %}{{ s | replace('x', 'y') | length }}{% endfor %}"
        )
