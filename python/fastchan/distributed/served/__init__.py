"""The served map from more rows than one process holds. Each stage is a `map` of tasks that pass rows through files.

`sources` cuts the input into pieces and `reading` parses them. `batches` regroups the rows by receiver and day, and
`deciding` surveys each batch. `blocks` regroups them by place, `mapping` fits and renders, and `mosaic` joins the
tiles. Only the pieces depend on how the rows lie in files, and nothing on who runs a task or how often.
"""
