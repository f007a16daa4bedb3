"""The help text for the keys of the review screen."""

REVIEW_KEY_HELP = {
    "Move": (
        ("↑ ↓  j k", "One line"),
        ("space  b", "One page down or up; so are pagedown and pageup. ctrl+d and ctrl+u move half"),
        ("g  G", "The start or the end; so are home and end"),
        ("]  [", "Next or previous hunk"),
        ("→ ←  } {", "Next or previous file; so are tab and shift+tab"),
        ("f", "Find a file by name"),
        ("/", "Search. An upper-case letter makes it case-sensitive"),
        ("n  N", "Next or previous match; without a search, hunk"),
    ),
    "View": (
        ("s", "Side by side or unified"),
        ("t", "Show or hide the file list"),
        ("+", "More context around the hunk; enter expands a gap"),
        ("v", "Mark the file as viewed, and go to the next"),
        ("i", "The whole patch, or only the changes since the last review"),
        ("!", "The whole notice"),
        ("e", "Open the editor at this line"),
        ("C", "Copy the patch"),
    ),
    "Comment": (
        ("c  enter", "Comment on the line or selection, or edit a comment. c on a header comments on the file"),
        ("V  shift+↑↓", "Select a range of lines"),
        ("x  u", "Delete the comment; undo that"),
        ("l", "List the comments"),
    ),
    "Finish": (
        ("d  D", "Drop or restore the hunk, or the file, of a task in review"),
        ("y", "Approve a task in review"),
        ("r", "Request changes with a summary. In /diff, send the comments to the lead"),
        ("esc  q", "Close. Comments are kept until you send them"),
    ),
}
