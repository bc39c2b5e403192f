from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("work", "0003_store_tokens"),
    ]

    operations = [
        migrations.AddField(
            model_name="leftover",
            name="step",
            field=models.CharField(
                choices=[("trash", "Trash"), ("forget", "Forget"), ("erase", "Erase")],
                db_default="trash",
                max_length=10,
            ),
        ),
        migrations.AddField(
            model_name="stock",
            name="erased",
            field=models.DateTimeField(null=True),
        ),
    ]
