"""The committee pack, the workbook and the model card, made from a sealed review alone."""
