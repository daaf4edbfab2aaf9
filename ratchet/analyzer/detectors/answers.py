"""Detectors of wrong answers and failed checks."""

from ratchet.analyzer.detectors.base import ANSWER, CATCH_ALL, PLACE, Detector

DETECTORS = (
    Detector(
        "wrong_format",
        "scorer",
        {
            "": "The expected answer is there, but with other text around it",
            "not_json": "The answer is not the JSON object that was expected",
        },
        "Ask for the answer alone and show its form, or use a scorer that allows the extra words.",
        f"""SELECT {PLACE}, nullif(key, 'contained') AS variant, detail, {ANSWER} AS strength FROM seen
        WHERE kind = 'answer'
            AND (key = 'contained' AND form_failed OR key = 'not_json' AND answer_failed)""",
    ),
    Detector(
        "wrong_field",
        "scorer",
        {
            "missing": "{argument} is missing from the answer",
            "extra": "{argument} is in the answer, and should not be",
            "type": "{argument} has the wrong type",
            "format": "{argument} has the wrong format",
            "order": "{argument} is in the wrong order",
            "items": "{argument} has too many or too few items",
            "value": "{argument} has the wrong value",
        },
        "Say in the prompt where this field comes from and how to write it, and add an example.",
        # A scorer that grades each field may allow a difference, so then its verdicts decide.
        f"""SELECT {PLACE}, argument, key AS variant, detail, {ANSWER} AS strength
        FROM (SELECT *, split_part(argument, '[', 1) || '.' AS path FROM seen WHERE kind = 'field')
            LEFT JOIN graded_fields USING (ep)
        WHERE failed_fields IS NULL
            OR len([f FOR f IN failed_fields IF starts_with(f, path) OR starts_with(path, f)]) > 0""",
    ),
    Detector(
        "confused_label",
        "scorer",
        "{argument} taken for `{variant}`",
        "Say in the prompt what tells these two labels apart, and add an example of each.",
        f"""SELECT {PLACE}, argument, variant, detail, {ANSWER} AS strength
        FROM computed WHERE source = 'pair' """,
    ),
    Detector(
        "confused_label",
        "scorer",
        "Answered with a label that no case has",
        "List the allowed labels in the prompt, exactly as they are spelt.",
        f"SELECT {PLACE}, detail, {ANSWER} AS strength FROM computed WHERE source = 'unknown_label'",
    ),
    Detector(
        "wrong_answer",
        "scorer",
        {
            "empty": "Gave an empty answer",
            "unsaid": "Never told the user something they had to be told",
            "refused": "Declined to answer",
            "wrong": "Gave a different answer than expected",
        },
        "Read the examples: say what the agent may assume, and show a worked answer.",
        f"""SELECT {PLACE}, key AS variant, detail, if(key = 'wrong', {CATCH_ALL}, {ANSWER}) AS strength
        FROM seen WHERE kind = 'answer'
            AND (key IN ('empty', 'unsaid') OR key IN ('refused', 'wrong') AND answer_failed)""",
    ),
    Detector(
        "check_reason",
        "scorer",
        'Failed {argument}: "{variant}"',
        "Read the scorer's reasons, and put what it asks for into the prompt.",
        f"""SELECT {PLACE}, argument, variant, detail, {ANSWER} AS strength
        FROM computed WHERE source = 'reason'""",
    ),
    Detector(
        "failed_check",
        "scorer",
        "Failed the `{variant}` check",
        "Read the scorer's reasons, and put what it asks for into the prompt.",
        f"""SELECT ep, coalesce(call_step, step) AS step,
            coalesce(call_index, message_index) AS message_index, rubric AS variant,
            nullif(reason, '') AS detail, if(telling, {ANSWER}, {CATCH_ALL}) AS strength
        FROM seen JOIN failed_checks USING (ep) WHERE kind = 'end' AND (telling OR reason <> '')""",
    ),
)
