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


def before_texts(source, variables=None, **settings):
    """What `source` writes, as the start of a template."""
    language = LanguageSpec(template=source + "{{ messages[0].content }}", **settings)
    return template.render(language, [{"role": "user", "content": "?"}], variables).removesuffix("?")


def test_the_idioms_of_chat_templates_give_jinja_s_text():
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = lambda value, **layout: json.dumps(value, ensure_ascii=False, **layout)
    variables = {"messages": MESSAGES, "add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>"}
    assert rendered(IDIOMS) == rendered(IDIOMS.replace("\n", "\r\n")) == jinja.from_string(IDIOMS).render(variables)
    assert before_texts("a {%- generation %}b{% endgeneration -%} c{{ strftime_now('%Y') | length }}") == "abc4"


def each_turn(body):
    return "{% for m in messages %}<{{ m.role[0] }}>" + body + "{% endfor %}"


PARTS = "{% for part in m.content %}{% if part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %}"
TALK = [
    {"role": role, "content": text}
    for role, text in [("system", " s "), ("user", "text"), ("assistant", "<think>hm</think>a"), ("user", "'u\"\n")]
]
WHOLE = "<s> s <u>text<a><think>hm</think>a<u>'u\"\n"


@pytest.mark.parametrize("prefers_parts", [False, True])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (PARTS, WHOLE),
        ("{{ m.content[0].text }}", WHOLE),
        ("{{ m.content }}", WHOLE),
        ("{{ '' + m.content }}", WHOLE),
        ("{{ m.content if m.content is string else '' }}", WHOLE),
        ("{{ m.content if m.content is string else raise_exception('no list') }}", WHOLE),
        ("{{ m.content | trim | upper }}", "<s>S<u>TEXT<a><THINK>HM</THINK>A<u>'U\""),
        ("{{ m.content.split('</think>')[-1] }}", WHOLE.replace("<think>hm</think>", "")),
        ("{{ m.content[0].text.split('<think>')[0] }}", WHOLE.replace("<think>hm</think>a", "")),
        ("{{ m.content | tojson }}", "".join(f"<{m['role'][0]}>{json.dumps(m['content'])}" for m in TALK)),
    ],
)
def test_a_template_gets_the_form_of_content_that_it_takes(body, expected, prefers_parts):
    assert template.render(LanguageSpec(template=each_turn(body), prefers_parts=prefers_parts), TALK) == expected


@pytest.mark.parametrize(
    ("source", "lost"),
    [
        ("s text a u", "1 of 4, whose role is 'system'"),
        (each_turn("{{ m.text }}"), "1 of 4"),
        (each_turn("{{ m.content[:3] }}"), "1 of 4"),
        (each_turn("{{ m.content if m.role != 'assistant' }}"), "3 of 4, whose role is 'assistant'"),
        (each_turn("{% if m.role != 'user' %}" + PARTS + "{% endif %}"), "2 of 4, whose role is 'user'"),
        (each_turn("{{ m.content if not loop.last }}"), "4 of 4"),
    ],
)
def test_a_rendering_that_loses_a_text_is_an_error(source, lost):
    with pytest.raises(ModelError, match=f"leaves out the text of message {lost}"):
        template.render(LanguageSpec(template=source), TALK)


def test_a_blank_message_may_be_left_out():
    language = LanguageSpec(template="{{ messages[-1].content }}")
    assert template.render(language, [{"role": "system", "content": " "}, TALK[1]]) == "text"


def test_the_usual_variables_are_given_and_the_caller_s_come_first():
    usual = "{{ [tools is none, documents is none, now > 0, enable_thinking is undefined] | select | list | length }}"
    assert before_texts(usual + "{% for tool in tools %}x{% endfor %}") == "4"
    given = {"tools": ["t"], "bos_token": "b", "messages": []}
    assert before_texts("{{ tools[0] ~ bos_token }}", given) == "tb"


def test_a_container_s_template_is_read_as_litert_lm_reads_it():
    source = "{{ 'none' if messages[0]['name'] is none }}{{ ' a' | lstrip }}{{ 'bxx' | rstrip('x') }}"
    assert before_texts(source) == "ab"
    assert before_texts(source, is_litert_lm=True) == "noneab"
    assert template.render(LanguageSpec(template="{{ messages[0].content }}\n", is_litert_lm=True), TALK[:1]) == " s \n"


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
