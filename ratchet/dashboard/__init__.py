"""Streamlit pages over the store and the proposals."""
